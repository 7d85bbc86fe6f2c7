# For `promtool test rules`. test_chart.py puts rules.yaml beside it, as the chart renders it.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: only a sweep that should move and does not is stalled
    interval: 1m
    input_series:
      - {series: 'seedsweep_phase{namespace="lab", sweep="stuck", phase="Training"}', values: 1x130}
      - {series: 'seedsweep_progress_ratio{namespace="lab", sweep="stuck"}', values: 0.5x125 0.6x5}
      - {series: 'seedsweep_phase{namespace="lab", sweep="slow", phase="Training"}', values: 1x130}
      - {series: 'seedsweep_progress_ratio{namespace="lab", sweep="slow"}', values: 0.1x70 0.2x60}
      - {series: 'seedsweep_phase{namespace="lab", sweep="paused", phase="Suspended"}', values: 1x130}
      - {series: 'seedsweep_phase{namespace="lab", sweep="paused", phase="Training"}', values: 0x130}
      - {series: 'seedsweep_phase{namespace="lab", sweep="queued", phase="Training"}', values: 1x130}
      - {series: 'seedsweep_waiting{namespace="lab", sweep="queued", reason="Queued"}', values: 1x130}
      - {series: 'seedsweep_phase{namespace="lab", sweep="long", phase="Training"}', values: 1x130}
      - {series: 'seedsweep_progress_ratio{namespace="lab", sweep="long"}', values: 0x130}
      - {series: 'seedsweep_oldest_run_start_time_seconds{namespace="lab", sweep="long"}', values: 0x130}
      - {series: 'seedsweep_phase{namespace="lab", sweep="no-gpu-free", phase="Training"}', values: 1x130}
      - {series: 'seedsweep_waiting{namespace="lab", sweep="no-gpu-free", reason="PodPending"}', values: 1x119 stale}
      - {series: 'seedsweep_queued{namespace="lab", sweep="no-gpu-free"}', values: 1x119 0x10}
      - {series: 'seedsweep_oldest_run_start_time_seconds{namespace="lab", sweep="no-gpu-free"}', values: _x123 0x7}
    alert_rule_test:
      - {alertname: SeedSweepWaiting, eval_time: 60m}
      - {alertname: SeedSweepStalled, eval_time: 119m}
      - alertname: SeedSweepStalled
        eval_time: 121m
        exp_alerts:
          - exp_labels: {namespace: lab, sweep: stuck, severity: warning}
            exp_annotations:
              summary: The sweep lab/stuck makes no progress.
              description: No run is being trained, and the operator sees no cause. Check its pods with `kubectl get pods -n lab -l seedsweep.dev/sweep=stuck`.
      - {alertname: SeedSweepStalled, eval_time: 128m}
      - {alertname: SeedSweepWaiting, eval_time: 121m}

  - name: a long wait and a store outage each have one alert
    interval: 1m
    input_series:
      - {series: 'seedsweep_waiting{namespace="lab", sweep="a", reason="PodPending"}', values: 1x20 stale}
      - {series: 'seedsweep_queued{namespace="lab", sweep="a"}', values: 0x30}
      - {series: 'seedsweep_waiting{namespace="lab", sweep="b", reason="None"}', values: 0x30}
      - {series: 'seedsweep_waiting{namespace="dark", sweep="a", reason="StoreUnavailable"}', values: 1x20 stale}
      - {series: 'seedsweep_waiting{namespace="dark", sweep="b", reason="StoreUnavailable"}', values: 1x20 stale}
    alert_rule_test:
      - {alertname: SeedSweepWaiting, eval_time: 14m}
      - alertname: SeedSweepWaiting
        eval_time: 16m
        exp_alerts: &waiting
          - exp_labels: {namespace: lab, sweep: a, severity: warning}
            exp_annotations:
              summary: "The sweep lab/a is waiting and cannot continue."
              description: "`seedsweep watch a -n lab` gives the cause and the fix."
      - {alertname: SeedSweepWaiting, eval_time: 24m}
      - {alertname: SeedSweepStoreDown, eval_time: 1m}
      - alertname: SeedSweepStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: dark, severity: critical}
            exp_annotations:
              summary: The store of the namespace dark is down, or refuses the operator.
              description: Its sweeps are waiting. `kubectl describe seedsweeps -n dark` shows the store's error.
      - {alertname: SeedSweepStoreDown, eval_time: 22m}

  - name: pods that cannot start are one long wait, whose reason changes
    interval: 1m
    input_series:
      - {series: 'seedsweep_waiting{namespace="lab", sweep="a", reason="PodPending"}', values: 1x4 stale _x10 1x4}
      - {series: 'seedsweep_waiting{namespace="lab", sweep="a", reason="StartupTimeout"}', values: _x5 1x9 stale}
      - {series: 'seedsweep_waiting{namespace="lab", sweep="a", reason="None"}', values: _x15 0 stale}
    alert_rule_test:
      - {alertname: SeedSweepWaiting, eval_time: 18m, exp_alerts: *waiting}

  - name: a run that stays overdue is named, through a restart of the operator
    interval: 1m
    input_series:
      - {series: 'seedsweep_overdue_run{namespace="lab", sweep="a", experiment="net", seed="1", node="n1", pod="old"}', values: 1x5 stale}
      - {series: 'seedsweep_overdue_run{namespace="lab", sweep="a", experiment="net", seed="1", node="n1", pod="new"}', values: _x7 1x13 stale}
      - {series: 'seedsweep_overdue_run{namespace="lab", sweep="a", experiment="net", seed="2", node="n1"}', values: _x5 1x4 stale}
    alert_rule_test:
      - {alertname: SeedSweepRunOverdue, eval_time: 9m}
      - alertname: SeedSweepRunOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: lab, sweep: a, experiment: net, seed: "1", node: n1, severity: warning}
            exp_annotations:
              summary: Seed 1 of the sweep lab/a is overdue on the node n1.
              description: It has run far longer than any finished run of its experiment. `seedsweep runs a -n lab` gives its age, and `seedsweep logs` its output.
      - {alertname: SeedSweepRunOverdue, eval_time: 24m}

  - name: a bad GPU has one alert, however many sweeps found it, until an hour after they end
    interval: 1m
    input_series:
      - {series: 'seedsweep_bad_gpu{namespace="lab", sweep="a", node="n1", device="GPU-7"}', values: 1x100}
      - {series: 'seedsweep_bad_gpu{namespace="lab", sweep="a", node="n2"}', values: 1x100}
      - {series: 'seedsweep_phase{namespace="lab", sweep="a", phase="Training"}', values: 1x10 0x90}
      - {series: 'seedsweep_bad_gpu{namespace="other", sweep="b", node="n1", device="GPU-7"}', values: 1x100}
      - {series: 'seedsweep_phase{namespace="other", sweep="b", phase="Training"}', values: 1x10 0x90}
      - {series: 'seedsweep_phase{namespace="lab", sweep="sound", phase="Training"}', values: 1x100}
    alert_rule_test:
      - alertname: SeedSweepBadGpu
        eval_time: 1m
        exp_alerts: &bad
          - exp_labels: {node: n1, device: GPU-7, severity: warning}
            exp_annotations:
              summary: "The node n1 has a bad GPU: GPU-7."
              description: Repair the node, or run `kubectl cordon n1`. `seedsweep ps -A` shows which sweeps found it.
          - exp_labels: {node: n2, severity: warning}
            exp_annotations:
              summary: The node n2 has a bad GPU.
              description: Repair the node, or run `kubectl cordon n2`. `seedsweep ps -A` shows which sweeps found it.
      - {alertname: SeedSweepBadGpu, eval_time: 65m, exp_alerts: *bad}
      - {alertname: SeedSweepBadGpu, eval_time: 75m}

  - name: failures fire for an hour, and not again when the operator restarts
    interval: 1m
    input_series:
      - {series: 'seedsweep_runs{namespace="lab", sweep="a", state="failed", pod="old"}', values: 0x89 3x70 stale}
      - {series: 'seedsweep_runs{namespace="lab", sweep="a", state="failed", pod="new"}', values: _x162 3x20}
      - {series: 'seedsweep_runs{namespace="lab", sweep="sound", state="failed"}', values: 0x180}
      - {series: 'seedsweep_runs{namespace="lab", sweep="sound", state="done"}', values: 0+1x180}
      - {series: 'seedsweep_phase{namespace="lab", sweep="a", phase="Failed", pod="old"}', values: 0x94 1x65 stale}
      - {series: 'seedsweep_phase{namespace="lab", sweep="a", phase="Failed", pod="new"}', values: _x162 1x20}
    alert_rule_test:
      - {alertname: SeedSweepRunsFailing, eval_time: 89m}
      - alertname: SeedSweepRunsFailing
        eval_time: 91m
        exp_alerts: &failing
          - exp_labels: {namespace: lab, sweep: a, severity: warning}
            exp_annotations:
              summary: "Runs of the sweep lab/a are failing: 3 so far."
              description: "`seedsweep watch a -n lab` shows their errors."
      - {alertname: SeedSweepRunsFailing, eval_time: 152m}
      - {alertname: SeedSweepRunsFailing, eval_time: 165m}
      - {alertname: SeedSweepFailed, eval_time: 91m}
      - alertname: SeedSweepFailed
        eval_time: 96m
        exp_alerts: &failed
          - exp_labels: {namespace: lab, sweep: a, severity: warning}
            exp_annotations:
              summary: The sweep lab/a has failed.
              description: "`seedsweep watch a -n lab` gives the cause and the fix."
      - {alertname: SeedSweepFailed, eval_time: 157m}
      - {alertname: SeedSweepFailed, eval_time: 165m}

  - name: a sweep that has failed before its first scrape fires too
    interval: 1m
    input_series:
      - {series: 'seedsweep_runs{namespace="lab", sweep="a", state="failed"}', values: 3x70}
      - {series: 'seedsweep_phase{namespace="lab", sweep="a", phase="Failed"}', values: 1x70}
    alert_rule_test:
      - {alertname: SeedSweepRunsFailing, eval_time: 1m, exp_alerts: *failing}
      - {alertname: SeedSweepFailed, eval_time: 1m, exp_alerts: *failed}
      - {alertname: SeedSweepRunsFailing, eval_time: 62m}
      - {alertname: SeedSweepFailed, eval_time: 62m}

  - name: a restart of the operator is quiet, and its absence is not
    interval: 1m
    input_series:
      - {series: seedsweep_reconcile_errors_total, values: 0x5 stale _x2 0x5 stale}
    alert_rule_test:
      - {alertname: SeedSweepOperatorMissing, eval_time: 8m}
      - {alertname: SeedSweepOperatorMissing, eval_time: 13m}
      - alertname: SeedSweepOperatorMissing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The seedsweep operator is down, or Prometheus cannot reach it.
              description: Running pods continue, but no sweep can start, advance or finish. Check the Deployment seedsweep-operator.

  - name: a store that fills has an alert before it is full, until room is made
    interval: 1m
    input_series:
      - {series: 'seedsweep_store_used_bytes{namespace="lab"}', values: 70x9 85x9 40x9}
      - {series: 'seedsweep_store_capacity_bytes{namespace="lab"}', values: 100x29}
    alert_rule_test:
      - {alertname: SeedSweepStoreFilling, eval_time: 12m}
      - alertname: SeedSweepStoreFilling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: lab, severity: warning}
            exp_annotations:
              summary: The store of the namespace lab is 85% full.
              description: "`seedsweep du -n lab` shows what it holds. `seedsweep gc` and `seedsweep delete` make room."
      - {alertname: SeedSweepStoreFilling, eval_time: 21m}
