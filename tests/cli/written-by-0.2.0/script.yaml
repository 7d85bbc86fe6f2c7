apiVersion: seedsweep.dev/v1alpha1
kind: SeedSweep
metadata: {name: script}
spec:
  seeds: {count: 3}
  experiments:
    - name: plain
      command: [python3, train.py]
      metrics: [{name: acc, goal: max, pattern: 'acc: (\S+)'}]
    - name: misread
      command: [python3, train.py, again]
      metrics: [{name: rate, goal: min, pattern: 'rate: ([0-9.]+)'}]
