# The score is the mean of the last three rows of a CSV column.
apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata:
  name: diabetes
spec:
  seeds:
    count: 10
  experiments:
    - name: regressor
      command: [python, train.py, --seed, $(seed), --log, $(run_dir)/history.csv]
      metrics:
        - {name: val_mae, goal: min, file: $(run_dir)/history.csv, take: mean, window: 3}
      timeout: 10m
