# Unit tests for promtool of the alerts that look back over days. See alerts_test.yaml.
# There are 12 samples to an hour and 288 to a day.
evaluation_interval: 5m
tests:
  - name: labels that stop in a young model, for days, but not if there were none, a trickle or one batch
    interval: 5m
    input_series:
      - {series: 'streamlearn_received_labels_total{model="bad"}', values: 0+50x36 1800x359}
      - {series: 'streamlearn_predictions_total{model="bad"}', values: 0+500x396}
      - {series: 'streamlearn_labels_total{model="bad"}', values: 0+500x396}
      - {series: 'streamlearn_received_labels_total{model="steady"}', values: 0+50x396}
      - {series: 'streamlearn_predictions_total{model="steady"}', values: 0+500x396}
      - {series: 'streamlearn_received_labels_total{model="never"}', values: 0x396}
      - {series: 'streamlearn_predictions_total{model="never"}', values: 0+500x396}
      - {series: 'streamlearn_received_labels_total{model="pause"}', values: 0+50x36 1800x6 1850+50x359}
      - {series: 'streamlearn_predictions_total{model="pause"}', values: 0+500x396}
      - {series: 'streamlearn_received_labels_total{model="trickle"}', values: 0+1x24 24x35 25+1x335}
      - {series: 'streamlearn_predictions_total{model="trickle"}', values: 0+500x396}
      - series: 'streamlearn_received_labels_total{model="batch"}'
        values: 0x24 9000+9000x1 18000x285 27000+9000x1 36000x83
      - {series: 'streamlearn_predictions_total{model="batch"}', values: 0+500x396}
      - {series: 'streamlearn_received_labels_total{model="idle"}', values: 0+50x36 1800x359}
      - {series: 'streamlearn_predictions_total{model="idle"}', values: 0+500x36 18000x359}
    alert_rule_test:
      - {alertname: StreamlearnLabelsStopped, eval_time: 3h35m}
      - &firing1
        alertname: StreamlearnLabelsStopped
        eval_time: 3h40m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations:
              summary: The labels of bad have stopped, while its predictions go on.
      - {<<: *firing1, eval_time: 4h}
      - {<<: *firing1, eval_time: 12h}
      - {<<: *firing1, eval_time: 24h15m}
      - {<<: *firing1, eval_time: 24h35m}
      - {<<: *firing1, eval_time: 26h55m}
      - {<<: *firing1, eval_time: 27h15m}
      - {<<: *firing1, eval_time: 27h35m}
      - {<<: *firing1, eval_time: 28h15m}
      - {<<: *firing1, eval_time: 29h}
      - {<<: *firing1, eval_time: 32h}

  - name: labels that stop in an older model and come back, but not outside office hours or before a late batch
    interval: 5m
    input_series:
      - {series: 'streamlearn_received_labels_total{model="bad"}', values: 0+50x588 29400x35 29450+50x23}
      - {series: 'streamlearn_predictions_total{model="bad"}', values: 0+500x648}
      - series: 'streamlearn_received_labels_total{model="office"}'
        values: 0+50x96 4800x191 4850+50x95 9600x191 9650+50x71
      - {series: 'streamlearn_predictions_total{model="office"}', values: 0x288 500+500x359}
      - series: 'streamlearn_received_labels_total{model="late-batch"}'
        values: 0x12 9000+9000x1 18000x285 27000+9000x1 36000x296 45000+9000x1 54000x47
      - {series: 'streamlearn_predictions_total{model="late-batch"}', values: 0+500x648}
      - {series: 'streamlearn_received_labels_total{model="moved", pod="a"}', values: 0+50x588}
      - {series: 'streamlearn_received_labels_total{model="moved", pod="b"}', values: _x589 0+50x60}
      - {series: 'streamlearn_predictions_total{model="moved"}', values: 0+500x648}
    alert_rule_test:
      - {alertname: StreamlearnLabelsStopped, eval_time: 25h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 33h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 40h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 48h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 49h35m}
      - &firing2
        alertname: StreamlearnLabelsStopped
        eval_time: 49h45m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations:
              summary: The labels of bad have stopped, while its predictions go on.
      - {<<: *firing2, eval_time: 49h55m}
      - {<<: *firing2, eval_time: 52h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 52h10m}

  - name: a nightly batch that doesn't come
    interval: 5m
    input_series:
      - {series: 'streamlearn_received_labels_total{model="bad"}', values: 0x12 9000+9000x1 18000x323}
      - {series: 'streamlearn_predictions_total{model="bad"}', values: 0+500x336}
    alert_rule_test:
      - {alertname: StreamlearnLabelsStopped, eval_time: 3h}
      - {alertname: StreamlearnLabelsStopped, eval_time: 26h}
      - alertname: StreamlearnLabelsStopped
        eval_time: 26h30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations:
              summary: The labels of bad have stopped, while its predictions go on.

  - name: 1% of predictions that triple or vanish after three hours, but not by half again, few, or with the traffic
    interval: 5m
    input_series:
      - {series: 'streamlearn_class_predictions_total{model="bad", class="1"}', values: 0+10x36 390+30x11}
      - {series: 'streamlearn_class_predictions_total{model="bad", class="0"}', values: 0+990x36 36610+970x11}
      - series: 'streamlearn_class_predictions_total{model="bad", namespace="gone", class="1"}'
        values: 0+10x36 360x11
      - series: 'streamlearn_class_predictions_total{model="bad", namespace="gone", class="0"}'
        values: 0+990x36 36640+1000x11
      - {series: 'streamlearn_class_predictions_total{model="half-again", class="1"}', values: 0+1000x36 37500+1500x11}
      - series: 'streamlearn_class_predictions_total{model="half-again", class="0"}'
        values: 0+99000x36 3662500+98500x11
      - {series: 'streamlearn_class_predictions_total{model="few", class="1"}', values: 0+1x36 39+3x11}
      - {series: 'streamlearn_class_predictions_total{model="few", class="0"}', values: 0+99x36 3661+97x11}
      - {series: 'streamlearn_class_predictions_total{model="busier", class="1"}', values: 0+10x36 410+50x11}
      - {series: 'streamlearn_class_predictions_total{model="busier", class="0"}', values: 0+990x36 40590+4950x11}
    alert_rule_test:
      - {alertname: StreamlearnPredictionsShifted, eval_time: 3h}
      - {alertname: StreamlearnPredictionsShifted, eval_time: 3h25m}
      - alertname: StreamlearnPredictionsShifted
        eval_time: 3h45m
        exp_alerts:
          - exp_labels: {model: bad, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the predictions of bad is 2.60 times that of the preceding day.
          - exp_labels: {model: bad, namespace: gone, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the predictions of bad is 0.00 times that of the preceding day.

  - name: predictions that are inverted, but not those that shift every night
    interval: 5m
    input_series:
      - {series: 'streamlearn_class_predictions_total{model="bad", class="1"}', values: 0+100x312 32100+900x11}
      - {series: 'streamlearn_class_predictions_total{model="bad", class="0"}', values: 0+900x312 280900+100x11}
      - series: 'streamlearn_class_predictions_total{model="nightly", class="1"}'
        values: 0+10x24 320+80x23 2170+10x263 4870+70x11
      - series: 'streamlearn_class_predictions_total{model="nightly", class="0"}'
        values: 0+990x24 24680+920x23 46830+990x263 308130+930x11
    alert_rule_test:
      - {alertname: StreamlearnPredictionsShifted, eval_time: 26h}
      - alertname: StreamlearnPredictionsShifted
        eval_time: 26h45m
        exp_alerts:
          - exp_labels: {model: bad, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the predictions of bad is 8.31 times that of the preceding day.
          - exp_labels: {model: bad, class: "0", severity: warning}
            exp_annotations:
              summary: The share of class 0 in the predictions of bad is 0.11 times that of the preceding day.

  - name: 1% of labels that triple or vanish after three hours, but not by half again, few, or with the traffic
    interval: 5m
    input_series:
      - {series: 'streamlearn_class_labels_total{model="bad", class="1"}', values: 0+10x36 390+30x11}
      - {series: 'streamlearn_class_labels_total{model="bad", class="0"}', values: 0+990x36 36610+970x11}
      - {series: 'streamlearn_class_labels_total{model="bad", namespace="gone", class="1"}', values: 0+10x36 360x11}
      - series: 'streamlearn_class_labels_total{model="bad", namespace="gone", class="0"}'
        values: 0+990x36 36640+1000x11
      - {series: 'streamlearn_class_labels_total{model="half-again", class="1"}', values: 0+1000x36 37500+1500x11}
      - {series: 'streamlearn_class_labels_total{model="half-again", class="0"}', values: 0+99000x36 3662500+98500x11}
      - {series: 'streamlearn_class_labels_total{model="few", class="1"}', values: 0+1x36 39+3x11}
      - {series: 'streamlearn_class_labels_total{model="few", class="0"}', values: 0+99x36 3661+97x11}
      - {series: 'streamlearn_class_labels_total{model="busier", class="1"}', values: 0+10x36 410+50x11}
      - {series: 'streamlearn_class_labels_total{model="busier", class="0"}', values: 0+990x36 40590+4950x11}
    alert_rule_test:
      - {alertname: StreamlearnLabelsShifted, eval_time: 3h}
      - {alertname: StreamlearnLabelsShifted, eval_time: 3h25m}
      - alertname: StreamlearnLabelsShifted
        eval_time: 3h45m
        exp_alerts:
          - exp_labels: {model: bad, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the labels of bad is 2.60 times that of the preceding day.
          - exp_labels: {model: bad, namespace: gone, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the labels of bad is 0.00 times that of the preceding day.

  - name: labels that are inverted, but not those that shift every night
    interval: 5m
    input_series:
      - {series: 'streamlearn_class_labels_total{model="bad", class="1"}', values: 0+100x312 32100+900x11}
      - {series: 'streamlearn_class_labels_total{model="bad", class="0"}', values: 0+900x312 280900+100x11}
      - series: 'streamlearn_class_labels_total{model="nightly", class="1"}'
        values: 0+10x24 320+80x23 2170+10x263 4870+70x11
      - series: 'streamlearn_class_labels_total{model="nightly", class="0"}'
        values: 0+990x24 24680+920x23 46830+990x263 308130+930x11
    alert_rule_test:
      - {alertname: StreamlearnLabelsShifted, eval_time: 26h}
      - alertname: StreamlearnLabelsShifted
        eval_time: 26h45m
        exp_alerts:
          - exp_labels: {model: bad, class: "1", severity: warning}
            exp_annotations:
              summary: The share of class 1 in the labels of bad is 8.31 times that of the preceding day.
          - exp_labels: {model: bad, class: "0", severity: warning}
            exp_annotations:
              summary: The share of class 0 in the labels of bad is 0.11 times that of the preceding day.

  - name: a field's shift that lasts, also across a shard's move, but not a brief one
    interval: 1m
    input_series:
      - series: 'streamlearn_field_shift{model="bad", partition="0", pod="a", field="km", segment="city=Lagos"}'
        values: _x10 0.3x3 stale
      - series: 'streamlearn_field_shift{model="bad", partition="0", pod="b", field="km", segment="city=Lagos"}'
        values: _x15 0.3x20 stale
      - {series: 'streamlearn_field_shift{model="bad", partition="1", field="amount"}', values: _x10 0.1x20 stale}
      - {series: 'streamlearn_field_shift{model="brief", partition="0", field="amount"}', values: _x10 0.5x1 stale}
    alert_rule_test:
      - {alertname: StreamlearnFieldShifted, eval_time: 14m}
      - alertname: StreamlearnFieldShifted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {model: bad, field: km, segment: city=Lagos, severity: warning}
            exp_annotations:
              summary: The field km of bad has left its past where city=Lagos.
          - exp_labels: {model: bad, field: amount, severity: warning}
            exp_annotations:
              summary: The field amount of bad has left its past.
      - {alertname: StreamlearnFieldShifted, eval_time: 40m}
