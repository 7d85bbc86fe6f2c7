# A Prometheus rule file. The chart puts it in a PrometheusRule, with the values of monitoring.alerts.
groups:
  - name: seedsweep
    rules:
      - alert: SeedSweepStalled
        expr: |
          max by (namespace, sweep) (seedsweep_phase{phase=~"Preparing|Training|Analyzing"}) == 1
          unless max by (namespace, sweep) (changes(seedsweep_progress_ratio[5m])) > 0
          unless max by (namespace, sweep) (seedsweep_waiting) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The sweep {{ $labels.namespace }}/{{ $labels.sweep }} makes no progress."
          description: "No run or epoch has finished, and the operator sees no cause. Check a run's output with `seedsweep logs {{ $labels.sweep }} -n {{ $labels.namespace }} --seed N`."

      # Waiting in a queue is normal, and the store has its own alert. A pod that cannot start
      # cycles through several reasons, so the query drops the reason and ignores short gaps.
      - alert: SeedSweepWaiting
        expr: |
          max by (namespace, sweep) (max_over_time(seedsweep_waiting{reason!~"Queued|StoreUnavailable"}[2m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sweep {{ $labels.namespace }}/{{ $labels.sweep }} is waiting and cannot continue."
          description: "`seedsweep watch {{ $labels.sweep }} -n {{ $labels.namespace }}` gives the cause and the fix."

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
