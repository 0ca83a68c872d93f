{{- define "imglint.name" -}}
{{ ternary .Release.Name (printf "%s-imglint" .Release.Name) (contains "imglint" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "imglint.labels" -}}
app.kubernetes.io/name: imglint
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "imglint.metadata" -}}
name: {{ include "imglint.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "imglint.labels" . | nindent 2 }}
{{- end }}

{{- define "imglint.tlsSecret" -}}
{{ .Values.tls.secretName | default (printf "%s-tls" (include "imglint.name" .)) }}
{{- end }}
