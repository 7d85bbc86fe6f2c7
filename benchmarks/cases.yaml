# The work that benchmarks/training.py times. Epochs and data are shortened for every contender
# alike, so that two cores take about 20 minutes for all. `rows` keeps a data set's first rows.
# `example` takes the experiment from that folder of examples/.
NLinear: {seeds: 100, model: nlinear, dataset: etth1}
NLinear, 3 seeds: {seeds: 3, model: nlinear, dataset: etth1}
NLinear, 20 rates:
  seeds: 5
  model: nlinear
  dataset: etth1
  params: {epochs: 4, patience: 0}
  matrix:
    lr: [0.001, 0.002, 0.003, 0.004, 0.005, 0.006, 0.007, 0.008, 0.009, 0.01,
         0.011, 0.012, 0.013, 0.014, 0.015, 0.016, 0.017, 0.018, 0.019, 0.02]
NLinear, horizon 720: {seeds: 20, model: nlinear, dataset: etth1, params: {horizon: 720, epochs: 4}}
Own module: {seeds: 100, model: "forecaster:Forecaster", dataset: etth1, params: {epochs: 2}}
Own transformer: {seeds: 24, model: "own_modules:Encoder", dataset: etth1, params: {epochs: 1}}
Own LSTM: {seeds: 12, model: "own_modules:Recurrent", dataset: etth1, params: {epochs: 1, kind: LSTM}}
Own GRU: {seeds: 12, model: "own_modules:Recurrent", dataset: etth1, params: {epochs: 1, kind: GRU}}
Own LeNet: {seeds: 24, model: "own_modules:lenet", dataset: cifar10-sample.npz, rows: 4000, params: {epochs: 2}}
VAE: {seeds: 96, example: vae}
VAE, 40 epochs: {seeds: 96, example: vae, params: {epochs: 40}}
Physics-informed network: {seeds: 96, example: pinn, params: {epochs: 14}}
GPT: {seeds: 96, example: gpt, params: {epochs: 1}}
TSMixer: {seeds: 100, model: tsmixer, dataset: ETTh1.csv, rows: 3000, params: {epochs: 2}}
iTransformer: {seeds: 3, model: itransformer, dataset: etth1, params: {epochs: 1}}
Autoformer: {seeds: 2, model: autoformer, dataset: ETTh1.csv, rows: 500, params: {epochs: 1, horizon: 48}}
ResNet-20: {seeds: 4, model: resnet20, dataset: cifar10-sample.npz, rows: 4000, params: {epochs: 1}}
ResNet-18: {seeds: 2, model: resnet18, dataset: flowers-sample, params: {epochs: 1}}
ViT-S/8: {seeds: 2, model: vit-s8, dataset: cifar10-sample.npz, rows: 1000, params: {epochs: 1}}
TSMixer in TensorFlow: {seeds: 4, model: tsmixer, framework: tensorflow, dataset: etth1, params: {epochs: 3}}
ResNet-20 in TensorFlow:
  {seeds: 4, model: resnet20, framework: tensorflow, dataset: cifar10-sample.npz, rows: 2000, params: {epochs: 1}}
