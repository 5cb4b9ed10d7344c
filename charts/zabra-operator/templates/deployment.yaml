apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "zabra.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zabra.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # The old pod releases the Lease first, so the new one need not wait for it.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "zabra.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "zabra.labels" . | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{- if hasKey (include "zabra.labels" $ | fromYaml) $name }}
        {{- fail (printf "podLabels cannot set %s, which the chart sets itself" $name) }}
        {{- end }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- range $name, $value := . }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "zabra.name" . }}
      enableServiceLinks: false
      {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "zabra.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ include "zabra.tag" . }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - {{ printf "--server-image=%s" (include "zabra.serverImage" .) | quote }}
            - --lease={{ include "zabra.name" . }}
            - {{ print "--log-format=" .Values.logFormat | quote }}
            {{- range .Values.namespaces }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
          env:
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
          ports:
            - {name: health, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
