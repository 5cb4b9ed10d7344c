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
# The operator can read the Secrets of the namespaces that it serves, so list them where you can.
namespaces: []

# Whether the built-in roles admin, edit and view cover ZookeeperClusters.
aggregateRoles: true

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
podLabels: {}
podAnnotations: {}
priorityClassName: ""
# By default, the operator's pods prefer different nodes. This takes the place of that preference.
affinity: {}
topologySpreadConstraints: []
# The pod's securityContext gains these fields. OpenShift picks the user and groups itself, so leave them out there.
podSecurityContext: {}
