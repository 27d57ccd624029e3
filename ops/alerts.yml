# Prometheus alert rules. Add this file to `rule_files`; `promtool test rules alerts.test.yml` checks it.
# docs/troubleshooting.md says what to do about each.
groups:
  - name: overspill
    rules:
      - alert: OverspillRefusesRequests
        # A bulkhead's series begins when it first needs a thread, so the first refusals may be its first sample.
        expr: >
          increase(overspill_bulkhead_refused_total[5m]) > 0
          or (overspill_bulkhead_refused_total > 0 unless overspill_bulkhead_refused_total offset 5m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.bulkhead }} is getting 503s, since its threads are all blocked"

      - alert: OverspillBulkheadQueues
        expr: overspill_bulkhead_waiting > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Work for {{ $labels.bulkhead }} waits for a thread"

      - alert: OverspillLineHoldsThreads
        # The rate is the mean number of threads that the line holds.
        expr: sum by (job, instance, line) (rate(overspill_line_stalled_seconds_total[5m])) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.line }} keeps more than 10 threads blocked"

      - alert: OverspillNearItsCap
        expr: overspill_temporary_threads > 0.75 * overspill_max_temporary_threads
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Three quarters of the temporary threads are taken

      - alert: OverspillSparesRunOut
        expr: overspill_tokio_spares_available < 0.25 * overspill_tokio_spares
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Few of tokio's spare workers are left, and the next stalls are an outage

      - alert: OverspillDropsReports
        expr: increase(overspill_reports_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The log or the on_stall hook is blocked, or too slow

      - alert: OverspillWorkerPanicked
        expr: increase(overspill_worker_panics_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A worker recovered from a bug in overspill; the log has its message
