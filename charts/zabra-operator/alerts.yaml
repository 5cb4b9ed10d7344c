# A Prometheus rule file. It expects the labels that the chart's PodMonitors give: job, namespace, name and pod.
groups:
  - name: zabra-servers
    rules:
      # A cluster with spec.stopped is the only kind that is Ready and not Available. No alert fires for it, not even
      # one that looks back at the time when it had pods.
      - record: zabra:cluster_stopped
        expr: |
          max by (job, namespace, name) (zabra_operator_condition{job="zabra-operator", condition="Ready"})
          > bool max by (job, namespace, name) (zabra_operator_condition{job="zabra-operator", condition="Available"})
      - alert: ZabraNoLeader
        expr: |
          max by (namespace, name) (zabra_has_leader{job="zabra"}) == 0
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.namespace }}/{{ $labels.name }} has a leader."
      - alert: ZabraServerDown
        expr: |
          (up{job="zabra"} == 0 or zabra_ready{job="zabra"} == 0)
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} does not serve."
      - alert: ZabraFrequentElections
        expr: |
          max by (namespace, name) (changes(zabra_epoch{job="zabra"}[15m])) > 5
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} keeps changing its leader. The servers' logs say why."
      - alert: ZabraLearnerLagging
        expr: |
          zabra_learner_lag_transactions{job="zabra"} > 10000
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.learner }} of {{ $labels.namespace }}/{{ $labels.name }} trails its leader."
      - alert: ZabraSlowDisk
        expr: |
          rate(fsynctime_sum{job="zabra"}[5m]) / rate(fsynctime_count{job="zabra"}[5m]) > 100
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} takes over 100 ms to sync its log."
      - alert: ZabraDiskAlmostFull
        expr: |
          zabra_disk_free_bytes{job="zabra"} / zabra_disk_size_bytes{job="zabra"} < 0.05
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is almost full. Raise storage.size."
      - alert: ZabraTreeFilling
        expr: |
          zabra_tree_bytes{job="zabra"} > 0.8 * zabra_tree_limit_bytes{job="zabra"}
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The tree nears what the {{ $labels.resource }} of {{ $labels.namespace }}/{{ $labels.pod }} allows."
      - alert: ZabraFull
        expr: |
          zabra_full{job="zabra"} == 1
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.resource }} of {{ $labels.namespace }}/{{ $labels.pod }} is full. If it votes, the tree cannot grow."
      - alert: ZabraRefusingConnections
        expr: |
          increase(zabra_refused_connections_total{job="zabra"}[5m]) > 0
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} turns clients away at its {{ $labels.cause }}. Its log names them."
      - alert: ZabraDataDiffers
        expr: |
          digest_mismatches_count{job="zabra"} > 0
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The tree of {{ $labels.namespace }}/{{ $labels.pod }} differs from its leader's."
  - name: zabra-operator
    rules:
      - alert: ZabraUnavailable
        expr: |
          max by (namespace, name) (zabra_operator_condition{job="zabra-operator", condition="Available"}) == 0
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has no quorum. See `kubectl describe zk`."
      - alert: ZabraDegraded
        expr: |
          max by (namespace, name) (zabra_operator_condition{job="zabra-operator", condition="Degraded"}) == 1
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} needs attention. See `kubectl describe zk`."
      - alert: ZabraChangeStuck
        expr: |
          max by (namespace, name) (zabra_operator_condition{job="zabra-operator", condition="Progressing"}) == 1
          unless on (namespace, name) zabra:cluster_stopped{job="zabra-operator"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.namespace }}/{{ $labels.name }} has not ended. See `kubectl describe zk`."
      - alert: ZabraOperatorAbsent
        expr: absent(zabra_operator_leading{job="zabra-operator"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No Zabra operator is at work. Ensembles keep running, but nothing changes or renews them."
      - alert: ZabraOperatorFailing
        expr: rate(zabra_operator_failed_passes_total{job="zabra-operator"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The Zabra operator cannot read or update some cluster. Its log says why."
