# For `promtool test rules`.
rule_files: [../../charts/zabra-operator/alerts.yaml]
tests:
  - name: a healthy cluster and one roll raise nothing
    interval: 1m
    input_series:
      - series: 'up{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x70
      - series: 'zabra_has_leader{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x30 0 1x38
      - series: 'zabra_ready{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x30 0x3 1x35
      - series: 'zabra_epoch{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x30 2x39
      - series: 'zabra_learner_lag_transactions{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 50x70
      - series: 'fsynctime_sum{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0+500x70
      - series: 'fsynctime_count{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0+100x70
      - series: 'zabra_disk_free_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 50x70
      - series: 'zabra_disk_size_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x70
      - series: 'zabra_tree_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 79x70
      - series: 'zabra_tree_limit_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 100x70
      - series: 'zabra_full{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 0x70
      # Refusals of long ago, which a restart forgets.
      - series: 'zabra_refused_connections_total{job="zabra", namespace="apps", name="demo", pod="demo-0", cause="address_limit"}'
        values: 60x30 0x39
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Ready"}'
        values: 1x30 0x3 1x35
      - series: 'digest_mismatches_count{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Available"}'
        values: 1x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Degraded"}'
        values: 0x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Progressing"}'
        values: 0x30 1x3 0x35
      - series: 'zabra_operator_leading{job="zabra-operator"}'
        values: 1x70
      - series: 'zabra_operator_failed_passes_total{job="zabra-operator"}'
        values: 0x30 1x39
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples: []
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - series: 'up{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x70
      - series: 'zabra_has_leader{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0x70
      - series: 'zabra_ready{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0x70
      - series: 'zabra_epoch{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1+1x70
      - series: 'zabra_learner_lag_transactions{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 20000x70
      - series: 'fsynctime_sum{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0+50000x70
      - series: 'fsynctime_count{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 0+100x70
      - series: 'zabra_disk_free_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 4x70
      - series: 'zabra_disk_size_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x70
      - series: 'zabra_tree_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 100x70
      - series: 'zabra_tree_limit_bytes{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 100x70
      - series: 'zabra_full{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 1x70
      - series: 'zabra_refused_connections_total{job="zabra", namespace="apps", name="demo", pod="demo-0", cause="address_limit"}'
        values: 0x30 60x39
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Ready"}'
        values: 0x70
      # A stopped neighbour must silence nothing but itself.
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="other", condition="Ready"}'
        values: 1x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="other", condition="Available"}'
        values: 0x70
      - series: 'digest_mismatches_count{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Available"}'
        values: 0x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Degraded"}'
        values: 1x70
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Progressing"}'
        values: 1x70
      - series: 'zabra_operator_leading{job="zabra-operator"}'
        values: 0x70
      - series: 'zabra_operator_failed_passes_total{job="zabra-operator"}'
        values: 0+1x70
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ZabraNoLeader"}', value: 1}
          - {labels: '{alertname="ZabraServerDown"}', value: 1}
          - {labels: '{alertname="ZabraFrequentElections"}', value: 1}
          - {labels: '{alertname="ZabraLearnerLagging"}', value: 1}
          - {labels: '{alertname="ZabraSlowDisk"}', value: 1}
          - {labels: '{alertname="ZabraDiskAlmostFull"}', value: 1}
          - {labels: '{alertname="ZabraTreeFilling"}', value: 1}
          - {labels: '{alertname="ZabraFull"}', value: 1}
          - {labels: '{alertname="ZabraRefusingConnections"}', value: 1}
          - {labels: '{alertname="ZabraDataDiffers"}', value: 1}
          - {labels: '{alertname="ZabraUnavailable"}', value: 1}
          - {labels: '{alertname="ZabraDegraded"}', value: 1}
          - {labels: '{alertname="ZabraChangeStuck"}', value: 1}
          - {labels: '{alertname="ZabraOperatorAbsent"}', value: 1}
          - {labels: '{alertname="ZabraOperatorFailing"}', value: 1}
  - name: a stopped cluster raises nothing, even from the last samples of its pods
    interval: 1m
    input_series:
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Ready"}'
        values: 0x7 1x62
      - series: 'zabra_operator_condition{job="zabra-operator", namespace="apps", name="demo", condition="Available"}'
        values: 1x6 0x63
      - series: 'zabra_operator_leading{job="zabra-operator"}'
        values: 1x70
      - series: 'zabra_has_leader{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x6 0
      - series: 'zabra_epoch{job="zabra", namespace="apps", name="demo", pod="demo-0"}'
        values: 1+1x7
      - series: 'zabra_refused_connections_total{job="zabra", namespace="apps", name="demo", pod="demo-0", cause="address_limit"}'
        values: 0x6 60
      - series: 'zabra_full{job="zabra", namespace="apps", name="demo", pod="demo-0", resource="memory"}'
        values: 1x7
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[62m]))
        eval_time: 70m
        exp_samples: []
