{{- $name := include "imglint.name" . }}
{{- $secret := include "imglint.tlsSecret" . }}
{{- $hosts := prepend .Values.tls.hosts (printf "%s.%s.svc" $name .Release.Namespace) }}
{{- $ca := b64enc .Values.tls.caBundle }}
{{- if .Values.tls.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "imglint.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "imglint.metadata" . | nindent 2 }}
spec:
  secretName: {{ quote $secret }}
  dnsNames: {{ toJson $hosts }}
  issuerRef: {name: {{ $name }}}
{{- else if .Values.tls.secretName }}
{{- $_ := required "tls.caBundle must go with tls.secretName" .Values.tls.caBundle }}
{{- else }}
{{- $old := lookup "v1" "Secret" .Release.Namespace $secret }}
{{- $data := $old.data }}
{{- if ne (dig "metadata" "annotations" "imglint/hosts" "" $old) (join "," $hosts) }}
{{- $authority := genCA $name 3650 }}
{{- $pair := genSignedCert $name nil $hosts 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $ca = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ quote $secret }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "imglint.labels" . | nindent 4 }}
  annotations:
    imglint/hosts: {{ join "," $hosts | quote }}
data: {{ toJson $data }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Namespace }}-{{ $name }}
  labels: {{- include "imglint.labels" . | nindent 4 }}
  {{- if .Values.tls.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: pods.imglint.local
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    clientConfig:
      {{- with $ca }}
      caBundle: {{ . }}
      {{- end }}
      {{- if .Values.webhook.url }}
      url: {{ quote .Values.webhook.url }}
      {{- else }}
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /validate}
      {{- end }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (list .Release.Namespace "kube-system") .Values.webhook.exemptNamespaces | uniq | toJson }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/ephemeralcontainers]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- range .Values.webhook.workloads }}
      - apiGroups: {{ toJson .apiGroups }}
        apiVersions: ["*"]
        resources: {{ toJson .resources }}
        operations: {{ .operations | default (list "CREATE" "UPDATE") | toJson }}
        scope: Namespaced
      {{- end }}
{{- with .Values.mutate.namespaces }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $.Release.Namespace }}-{{ $name }}
  labels: {{- include "imglint.labels" $ | nindent 4 }}
  {{- if $.Values.tls.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: fixes.imglint.local
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    # A pod that is not mended is still judged.
    failurePolicy: Ignore
    # Another webhook may change what was proved.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      {{- with $ca }}
      caBundle: {{ . }}
      {{- end }}
      {{- if $.Values.webhook.url }}
      url: {{ printf "%s/mutate" (trimSuffix "/validate" $.Values.webhook.url) | quote }}
      {{- else }}
      service: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}, path: /mutate}
      {{- end }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
{{- end }}
