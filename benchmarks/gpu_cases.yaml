# The work that benchmarks/gpu.py times, the most important first. The data is invented: a series of
# 12,343 rows has ETTh1's 8,640 training rows. `target` is for one H100, against the pool.
NLinear: {target: 5 s, seeds: 100, model: nlinear, dataset: series.csv, invented: 12343}
TSMixer, 20 rates:
  target: 5×
  seeds: 5
  model: tsmixer
  dataset: series.csv
  invented: 12343
  params: {epochs: 3}
  matrix:
    lr: [0.0001, 0.0002, 0.0003, 0.0004, 0.0005, 0.0006, 0.0007, 0.0008, 0.0009, 0.001,
         0.002, 0.003, 0.004, 0.005, 0.006, 0.007, 0.008, 0.009, 0.01, 0.02]
NLinear, 1,000 seeds: {target: 10×, seeds: 1000, model: nlinear, dataset: series.csv, invented: 12343}
TSMixer, 1,000 seeds:
  {target: 10×; 0.03 ms, seeds: 1000, model: tsmixer, dataset: series.csv, invented: 12343, params: {epochs: 1}}
iTransformer:
  {target: 4×, seeds: 100, model: itransformer, dataset: series.csv, invented: 12343, params: {epochs: 1, width: 256}}
ResNet-20: {target: 2×; 1.4 ms, seeds: 16, model: resnet20, dataset: images.npz, invented: 25000, params: {epochs: 1}}
VAE: {target: 5×, seeds: 96, example: vae}
Physics-informed network: {target: 5×, seeds: 96, example: pinn}
GPT: {target: 5×, seeds: 96, example: gpt}
Own LSTM:
  {target: 1×, seeds: 16, model: "own_modules:Recurrent", dataset: series.csv, invented: 12343, params: {epochs: 1, kind: LSTM}}
ViT-S/8: {target: 1×, seeds: 8, model: vit-s8, dataset: images.npz, invented: 8000, params: {epochs: 1}}
Autoformer: {target: 1×, seeds: 8, model: autoformer, dataset: series.csv, invented: 3000, params: {epochs: 1}}
