# A language model, with a target for each token.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: gpt
spec:
  seeds:
    count: 24
  experiments:
    - model: gpt:Gpt
      dataset: gpt:text
      params: {optimizer: adamw, lr: 0.003, weight_decay: 0.1, max_grad_norm: 1, batch_size: 16, epochs: 5, patience: 0}
