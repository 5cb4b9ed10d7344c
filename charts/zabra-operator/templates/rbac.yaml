apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "zabra.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
---
# The operator deletes nothing, and can neither list nor watch Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
rules:
  - apiGroups: [zabra.dev]
    resources: [zookeeperclusters]
    verbs: [get, list, watch]
  - apiGroups: [zabra.dev]
    # The second lets its objects hold up a foreground deletion of their owner.
    resources: [zookeeperclusters/status, zookeeperclusters/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "zabra.name" . }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "zabra.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "zabra.name" . }}
    namespace: {{ .Release.Namespace }}
