# A Prometheus rule file. The chart puts it in a PrometheusRule, with the values of monitoring.alerts.
groups:
  - name: seedsweep
    rules:
      # A script shows no progress until it ends, so a sweep with a run under way is not stalled.
      - alert: SeedSweepStalled
        expr: |
          max by (namespace, sweep) (seedsweep_phase{phase=~"Preparing|Training|Analyzing"}) == 1
          unless max by (namespace, sweep) (changes(seedsweep_progress_ratio[5m])) > 0
          unless max by (namespace, sweep) (seedsweep_waiting) == 1
          unless max by (namespace, sweep) (seedsweep_oldest_run_start_time_seconds)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The sweep {{ $labels.namespace }}/{{ $labels.sweep }} makes no progress."
          description: "No run is being trained, and the operator sees no cause. Check its pods with `kubectl get pods -n {{ $labels.namespace }} -l seedsweep.dev/sweep={{ $labels.sweep }}`."

      # Waiting in a queue is normal, and the store has its own alert. A pod that cannot start
      # cycles through several reasons, so the query drops the reason and ignores short gaps.
      - alert: SeedSweepWaiting
        expr: |
          max by (namespace, sweep) (max_over_time(seedsweep_waiting{reason!~"Queued|StoreUnavailable"}[2m])) == 1
          unless max by (namespace, sweep) (seedsweep_queued) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sweep {{ $labels.namespace }}/{{ $labels.sweep }} is waiting and cannot continue."
          description: "`seedsweep watch {{ $labels.sweep }} -n {{ $labels.namespace }}` gives the cause and the fix."

      - alert: SeedSweepRunOverdue
        expr: max by (namespace, sweep, experiment, seed, node) (max_over_time(seedsweep_overdue_run[2m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Seed {{ $labels.seed }} of the sweep {{ $labels.namespace }}/{{ $labels.sweep }} is overdue on the node {{ $labels.node }}."
          description: "It has run far longer than any finished run of its experiment. `seedsweep runs {{ $labels.sweep }} -n {{ $labels.namespace }}` gives its age, and `seedsweep logs` its output."

      # A finished sweep still lists its bad GPUs, so this clears an hour after its training ended.
      - alert: SeedSweepBadGpu
        expr: |
          max by (node, device) (
            max_over_time(seedsweep_bad_gpu[5m])
            and on (namespace, sweep) max_over_time(seedsweep_phase{phase="Training"}[1h]) == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.node }} has a bad GPU{{ with $labels.device }}: {{ . }}{{ end }}."
          description: "Repair the node, or run `kubectl cordon {{ $labels.node }}`. `seedsweep ps -A` shows which sweeps found it."

      # This alert and the next clear after an hour, so that an old sweep does not alert for ever.
      - alert: SeedSweepRunsFailing
        expr: |
          max by (namespace, sweep) (seedsweep_runs{state="failed"}) > 0
          unless (
            max by (namespace, sweep) (changes(seedsweep_runs{state="failed"}[1h])) == 0
            and max by (namespace, sweep) (last_over_time(seedsweep_runs{state="failed"}[1h] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "Runs of the sweep {{ $labels.namespace }}/{{ $labels.sweep }} are failing: {{ $value }} so far."
          description: "`seedsweep watch {{ $labels.sweep }} -n {{ $labels.namespace }}` shows their errors."

      - alert: SeedSweepFailed
        expr: |
          max by (namespace, sweep) (seedsweep_phase{phase="Failed"}) == 1
          unless (
            max by (namespace, sweep) (changes(seedsweep_phase{phase="Failed"}[1h])) == 0
            and max by (namespace, sweep) (last_over_time(seedsweep_phase{phase="Failed"}[1h] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "The sweep {{ $labels.namespace }}/{{ $labels.sweep }} has failed."
          description: "`seedsweep watch {{ $labels.sweep }} -n {{ $labels.namespace }}` gives the cause and the fix."

      - alert: SeedSweepStoreFilling
        expr: max by (namespace) (seedsweep_store_used_bytes / seedsweep_store_capacity_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store of the namespace {{ $labels.namespace }} is {{ $value | humanizePercentage }} full."
          description: "`seedsweep du -n {{ $labels.namespace }}` shows what it holds. `seedsweep gc` and `seedsweep delete` make room."

      - alert: SeedSweepStoreDown
        expr: |
          count by (namespace) (max by (namespace, sweep) (seedsweep_waiting{reason="StoreUnavailable"}) == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store of the namespace {{ $labels.namespace }} is down, or refuses the operator."
          description: "Its sweeps are waiting. `kubectl describe seedsweeps -n {{ $labels.namespace }}` shows the store's error."

      - alert: SeedSweepOperatorMissing
        expr: absent(seedsweep_reconcile_errors_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The seedsweep operator is down, or Prometheus cannot reach it.
          description: Running pods continue, but no sweep can start, advance or finish. Check the Deployment seedsweep-operator.
