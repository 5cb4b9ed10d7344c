{{- /* Kubernetes adds these rules to its built-in roles, so that whoever may run a StatefulSet may run a cluster. */}}
{{- if .Values.aggregateRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "zabra.name" . }}-view
  labels:
    {{- include "zabra.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [zabra.dev]
    resources: [zookeeperclusters]
    verbs: [get, list, watch]
  - apiGroups: [zabra.dev]
    resources: [zookeeperclusters/scale, zookeeperclusters/status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "zabra.name" . }}-edit
  labels:
    {{- include "zabra.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [zabra.dev]
    resources: [zookeeperclusters]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [zabra.dev]
    resources: [zookeeperclusters/scale]
    verbs: [update, patch]
{{- end }}
