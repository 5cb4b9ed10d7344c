{{- define "zabra.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- end }}

{{- define "zabra.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "zabra.labels" -}}
{{ include "zabra.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "zabra.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "zabra.serverImage" -}}
{{- $beside := regexReplaceAll "[^/]+$" .Values.image.repository "zabra" -}}
{{ .Values.serverImage | default (printf "%s:%s" $beside (include "zabra.tag" .)) }}
{{- end }}
