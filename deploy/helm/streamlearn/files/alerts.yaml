# Prometheus rules for every model. The chart narrows them to one by replacing the selectors' `model` matcher.
# Series are summed before they are compared, so a partition that moves to another pod keeps its alerts.
groups:
  - name: streamlearn
    rules:
      - alert: StreamlearnWorkerAbsent
        expr: |
          (
            group by (namespace, model) (max_over_time(streamlearn_info{model!=""}[6h]))
            unless sum by (namespace, model) (streamlearn_partitions{model!=""}) > 0
          )
          or absent_over_time(streamlearn_info{model!=""}[6h])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'No worker is serving {{ or $labels.model "any model" }}, so nothing is predicted.'
          runbook: docs/alerts.md#streamlearnworkerabsent

      - alert: StreamlearnLagGrowing
        expr: |
          max by (namespace, model, partition) (streamlearn_lag_seconds{model!=""}) > 60
          and
          sum by (namespace, model, partition) (streamlearn_lag_records{model!=""})
            >= sum by (namespace, model, partition) (streamlearn_lag_records{model!=""} offset 5m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Partition {{ $labels.partition }} of {{ $labels.model }} is {{ $value | humanizeDuration }} behind
            and not catching up.
          runbook: docs/alerts.md#streamlearnlaggrowing

      # A binary model that gives probabilities goes by log loss alone, since its cut may well make more mistakes.
      # No model is judged while late labels still come for what it served before its first.
      - alert: StreamlearnNoBetterThanBaseline
        expr: |
          (
            (
              avg by (namespace, model) (avg_over_time(streamlearn_log_loss{model!=""}[30m]))
                / avg by (namespace, model) (avg_over_time(streamlearn_baseline_log_loss{model!=""}[30m]))
              or
              sum by (namespace, model) (increase(streamlearn_mistakes_total{model!=""}[30m]))
                / sum by (namespace, model) (increase(streamlearn_baseline_mistakes_total{model!=""}[30m]))
            )
            and sum by (namespace, model) (increase(streamlearn_baseline_mistakes_total{model!=""}[30m])) >= 20
            or
            avg by (namespace, model) (avg_over_time(streamlearn_rmse{model!=""}[30m]))
              / (avg by (namespace, model) (avg_over_time(streamlearn_baseline_rmse{model!=""}[30m])) > 0)
          ) >= 1
          and sum by (namespace, model) (increase(streamlearn_labels_total{model!=""}[30m])) >= 100
          unless sum by (namespace, model) (increase(streamlearn_untrained_labels_total{model!=""}[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The error of {{ $labels.model }} is {{ $value | humanizePercentage }} of a constant guess's.
          runbook: docs/alerts.md#streamlearnnobetterthanbaseline

      - alert: StreamlearnDrift
        expr: |
          sum by (namespace, model) (increase(streamlearn_drift_alarms_total{model!=""}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The error of {{ $labels.model }} rose beyond chance in the last 15 minutes.
          runbook: docs/alerts.md#streamlearndrift

      - alert: StreamlearnDeadLetterSpike
        expr: |
          (sum by (namespace, model) (increase(streamlearn_dead_letters_total{model!=""}[5m])) >= 10)
          / (
            sum by (namespace, model) (increase(streamlearn_dead_letters_total{model!=""}[5m]))
            + sum by (namespace, model) (increase(streamlearn_predictions_total{model!=""}[5m]))
          ) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the records of {{ $labels.model }} are dead letters.'
          runbook: docs/alerts.md#streamlearndeadletterspike

      # A label expires only after the time to live, days by default, so those that pile up count too.
      - alert: StreamlearnLabelsNotMatching
        expr: |
          (
            sum by (namespace, model) (increase(streamlearn_expired_labels_total{model!=""}[30m]))
            + sum by (namespace, model) (increase(streamlearn_overflowed_labels_total{model!=""}[30m]))
            + sum by (namespace, model) (delta(streamlearn_waiting_labels{model!=""}[30m]))
          ) >= 10 > 0.1 * sum by (namespace, model) (increase(streamlearn_labels_total{model!=""}[30m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | printf "%.0f" }} labels of {{ $labels.model }} found no event in 30 minutes.'
          runbook: docs/alerts.md#streamlearnlabelsnotmatching

      - alert: StreamlearnWindowsHeldOpen
        expr: |
          max by (namespace, model, partition) (streamlearn_window_overdue_seconds{model!=""})
            > 0.25 * max by (namespace, model, partition) (streamlearn_window_seconds{model!=""})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Partition {{ $labels.partition }} of {{ $labels.model }} has waited {{ $value | humanizeDuration }}
            for its labels topic, and learns nothing meanwhile.
          runbook: docs/alerts.md#streamlearnwindowsheldopen

      - alert: StreamlearnCheckpointStale
        expr: |
          max by (namespace, model, partition) (streamlearn_checkpoint_age_seconds{model!=""}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The checkpoint on disk of partition {{ $labels.partition }} of {{ $labels.model }} is
            {{ $value | humanizeDuration }} behind.
          runbook: docs/alerts.md#streamlearncheckpointstale
