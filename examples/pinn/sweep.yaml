# A module whose loss has first and second derivatives with respect to its inputs.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: pinn
spec:
  seeds:
    count: 96
  experiments:
    - model: pinn:Pinn
      dataset: pinn:points
      metrics: [{name: error, goal: min}]
      params: {optimizer: adam, lr: 0.003, batch_size: 128, epochs: 40, patience: 0, schedule: cosine}
