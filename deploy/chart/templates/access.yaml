{{- $name := include "imglint.name" . }}
{{- $role := printf "%s-%s" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "imglint.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- if or .Values.access.allNamespaces .Values.access.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "imglint.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps, serviceaccounts], verbs: [get]}
{{- end }}
{{- range ternary (list "") .Values.access.namespaces .Values.access.allNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $role }}
  {{- if . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "imglint.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
