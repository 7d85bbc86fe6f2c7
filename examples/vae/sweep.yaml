# A module with its own loss and its own noise, on unlabelled data.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: vae
spec:
  seeds:
    count: 96
  experiments:
    - model: vae:Vae
      dataset: vae:digits
      params: {optimizer: adam, lr: 0.001, batch_size: 64, epochs: 100, patience: 0, schedule: constant}
