# For each alert: a time at which it is quiet, and one at which it fires. A value is a minute.
rule_files: [alerts.yml]
tests:
  - name: OverspillRefusesRequests
    interval: 1m
    input_series:
      - { series: 'overspill_bulkhead_refused_total{bulkhead="GET /a"}', values: 0x10 3x10 }
    alert_rule_test:
      - { alertname: OverspillRefusesRequests, eval_time: 9m }
      - alertname: OverspillRefusesRequests
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, bulkhead: GET /a }
            exp_annotations: { summary: "GET /a is getting 503s, since its threads are all blocked" }

  - name: OverspillRefusesRequests, in a new series
    interval: 1m
    input_series:
      - { series: 'overspill_bulkhead_refused_total{bulkhead="GET /a"}', values: _x10 3x10 }
    alert_rule_test:
      - { alertname: OverspillRefusesRequests, eval_time: 19m }
      - alertname: OverspillRefusesRequests
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, bulkhead: GET /a }
            exp_annotations: { summary: "GET /a is getting 503s, since its threads are all blocked" }

  - name: OverspillBulkheadQueues
    interval: 1m
    input_series:
      - { series: 'overspill_bulkhead_waiting{bulkhead="GET /a"}', values: 0 9 0x5 9x5 }
    alert_rule_test:
      - { alertname: OverspillBulkheadQueues, eval_time: 2m }
      - alertname: OverspillBulkheadQueues
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, bulkhead: GET /a }
            exp_annotations: { summary: "Work for GET /a waits for a thread" }

  - name: OverspillLineHoldsThreads
    interval: 1m
    input_series:
      - { series: 'overspill_line_stalled_seconds_total{line="src/db.rs:7"}', values: 0+300x15 6000+1800x15 }
    alert_rule_test:
      - { alertname: OverspillLineHoldsThreads, eval_time: 15m }
      - alertname: OverspillLineHoldsThreads
        eval_time: 28m
        exp_alerts:
          - exp_labels: { severity: warning, line: "src/db.rs:7" }
            exp_annotations: { summary: "src/db.rs:7 keeps more than 10 threads blocked" }

  - name: OverspillNearItsCap
    interval: 1m
    input_series:
      - { series: 'overspill_temporary_threads', values: 7000x5 8000x5 }
      - { series: 'overspill_max_temporary_threads', values: 10000x11 }
    alert_rule_test:
      - { alertname: OverspillNearItsCap, eval_time: 5m }
      - alertname: OverspillNearItsCap
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Three quarters of the temporary threads are taken" }

  - name: OverspillSparesRunOut
    interval: 1m
    input_series:
      - { series: 'overspill_tokio_spares_available', values: 16x5 2x5 }
      - { series: 'overspill_tokio_spares', values: 32x11 }
    alert_rule_test:
      - { alertname: OverspillSparesRunOut, eval_time: 5m }
      - alertname: OverspillSparesRunOut
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Few of tokio's spare workers are left, and the next stalls are an outage" }

  - name: OverspillDropsReports
    interval: 1m
    input_series:
      - { series: 'overspill_reports_dropped_total', values: 0x5 4x5 }
    alert_rule_test:
      - { alertname: OverspillDropsReports, eval_time: 5m }
      - alertname: OverspillDropsReports
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The log or the on_stall hook is blocked, or too slow" }

  - name: OverspillWorkerPanicked
    interval: 1m
    input_series:
      - { series: 'overspill_worker_panics_total', values: 0x5 1x5 }
    alert_rule_test:
      - { alertname: OverspillWorkerPanicked, eval_time: 5m }
      - alertname: OverspillWorkerPanicked
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A worker recovered from a bug in overspill; the log has its message" }
