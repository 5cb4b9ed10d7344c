apiVersion: v2
name: zabra-operator
description: Runs ZooKeeper ensembles of Zabra servers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
keywords: [zookeeper, operator]
