# NLinear on ETTh1, as Coakley and Gundersen trained it: 100 seeds at horizon 96.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: nlinear-etth1
spec:
  seeds:
    count: 100
  experiments:
    - model: nlinear
      dataset: etth1
      params:
        horizon: 96
