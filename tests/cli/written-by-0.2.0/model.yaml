apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata: {name: model}
spec:
  seeds: {count: 2}
  experiments:
    - {model: nlinear, dataset: load.csv, params: {horizon: 12, lookback: 24, epochs: 2}}
