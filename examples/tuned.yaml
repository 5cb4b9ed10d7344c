# Five voters survive the loss of two. The observers serve reads without slowing writes.
apiVersion: zabra.dev/v1alpha1
kind: ZookeeperCluster
metadata:
  name: tuned
spec:
  replicas: 5
  observers:
    replicas: 2
  tickTime: 1s
  sessionTimeout:
    min: 6s
    max: 1m
  limits:
    connectionsPerAddress: 200
  config:
    extendedTypesEnabled: "true"
  placement:
    nodeSelector: {kubernetes.io/os: linux}
  storage:
    size: 20Gi
  resources:
    requests: {cpu: 1, memory: 1Gi}
    limits: {memory: 1Gi}
