# The score is the last value of a series in a file. Each run has a folder of its own.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: spirals
spec:
  seeds:
    count: 20
  experiments:
    - name: mlp
      command: [python, train.py, --seed, $(seed), --lr, $(lr), --out, $(run_dir)]
      matrix:
        lr: [1e-2, 1e-1]
      metrics:
        - {name: accuracy, goal: max, file: $(run_dir)/results.json, key: history.accuracy}
      checkDeterminism: true
