# `make demo`: does NLinear's learning rate matter more than its seed? Four days of weather ahead.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: demo
spec:
  seeds:
    count: 100
  experiments:
    - model: nlinear
      dataset: greensboro.csv
      matrix:
        lr: [0.001, 0.005, 0.05]
