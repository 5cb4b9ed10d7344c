"""Scenarios on a real Kubernetes cluster. See docs/local-cluster.md."""
