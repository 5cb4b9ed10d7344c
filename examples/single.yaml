# One voter, for development: it is down whenever its pod is.
apiVersion: zabra.dev/v1alpha1
kind: ZookeeperCluster
metadata:
  name: single
spec:
  replicas: 1
  storage:
    size: 1Gi
