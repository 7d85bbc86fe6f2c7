# A model from the transformers package, which you need to install. Nothing is downloaded.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: hugging-face
spec:
  seeds:
    count: 8
  experiments:
    - model: encoder:encoder
      dataset: encoder:sequences
      metrics: [{name: accuracy, goal: max}]
      params: {optimizer: adamw, lr: 0.002, batch_size: 32, epochs: 10, patience: 0, schedule: cosine}
