# Three voters and one observer.
apiVersion: zabra.dev/v1alpha1
kind: ZookeeperCluster
metadata:
  name: demo
spec:
  replicas: 3
  observers:
    replicas: 1
