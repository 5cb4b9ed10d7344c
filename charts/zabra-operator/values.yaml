# The operator's image.
image:
  repository: localhost/zabra-operator
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The default for spec.image. A cluster keeps the image that it was created with.
# By default, `zabra` beside the operator's repository, with the same tag.
serverImage: ""

# The namespaces to serve, which must exist. With none, every namespace.
namespaces: []

# Pods of the operator. One pod works, and the others stand by.
replicas: 1

# A tracing filter, such as `debug` or `info,kube=debug`.
logLevel: info
# text or json.
logFormat: text

# Objects for Prometheus and Grafana. The first two need the Prometheus Operator's CRDs.
monitoring:
  # A PodMonitor for the operator, and another that selects every server.
  podMonitors: false
  # The rules in alerts.yaml.
  alerts: false
  # A ConfigMap that holds dashboard.json, with the label that Grafana's sidecar looks for.
  dashboard: false
  # Labels by which your Prometheus, or your Grafana, selects them.
  labels: {}

# The rest applies to the operator's own pod.
resources:
  requests: {cpu: 20m, memory: 32Mi}
  limits: {memory: 256Mi}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
