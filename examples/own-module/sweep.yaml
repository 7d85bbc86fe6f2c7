# Your own module on the packed engine, beside a built-in one.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: own-module
spec:
  seeds:
    count: 24
  experiments:
    - model: forecaster:Forecaster
      dataset: etth1
      params: {optimizer: adamw, lr: 1e-3, weight_decay: 0.01, schedule: cosine, epochs: 5}
      matrix:
        dropout: [0, 0.3]
    - model: nlinear
      dataset: etth1
