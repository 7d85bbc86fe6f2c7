# The score is read from what the script prints.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: digits
spec:
  seeds:
    count: 20
  gpus: 0
  experiments:
    - name: mlp
      command: [python, train.py, --seed, $(seed), --hidden, $(hidden)]
      matrix:
        hidden: [8, 64]
      metrics:
        - {name: accuracy, goal: max, label: test acc}
