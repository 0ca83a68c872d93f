{{- $port := int (.Values.port | default 8443) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "imglint.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "imglint.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "imglint.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ toJson .Values.config | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: {{ quote $port }}
    spec:
      serviceAccountName: {{ include "imglint.name" . }}
      automountServiceAccountToken: {{ or .Values.access.allNamespaces (not (empty .Values.access.namespaces)) }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "imglint.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        {{- if and .Values.user (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        runAsUser: {{ int .Values.user }}
        runAsGroup: {{ int .Values.user }}
        fsGroup: {{ int .Values.user }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: imglint
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          args:
            - serve
            - --listen=:{{ $port }}
            - --tls-cert=/run/imglint/tls/tls.crt
            - --tls-key=/run/imglint/tls/tls.key
            - --cache-dir=/var/cache/imglint
            - --cache-size={{ int .Values.cache.megabytes }}
            - --mode={{ .Values.mode }}
            - --on-pending={{ .Values.onPending }}
            - --on-unknown={{ .Values.onUnknown }}
            {{- range .Values.registries }}
            - {{ printf "--registry=%s" . | quote }}
            {{- else }}
            {{- fail "registries must list at least one host" }}
            {{- end }}
            {{- range .Values.targets }}
            - {{ printf "--target=%s" . | quote }}
            {{- end }}
            {{- if .Values.allPods }}
            - --all-pods
            {{- end }}
            {{- if .Values.mutate.namespaces }}
            - --mutate
            {{- end }}
            {{- if hasKey .Values.config "imglint.toml" }}
            - --config=/etc/imglint/imglint.toml
            {{- end }}
            {{- if .Values.events.secretName }}
            - --events-secret-file=/run/imglint/events/secret
            {{- end }}
            {{- if .Values.events.publish }}
            - --publish
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.extraEnv }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            # The Service must forget the pod before that stops listening.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /run/imglint/tls, readOnly: true}
            - {name: config, mountPath: /etc/imglint, readOnly: true}
            - {name: cache, mountPath: /var/cache/imglint}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.events.secretName }}
            - {name: events, mountPath: /run/imglint/events, readOnly: true}
            {{- end }}
      volumes:
        - name: tls
          secret: {secretName: {{ include "imglint.tlsSecret" . | quote }}}
        - name: config
          configMap: {name: {{ include "imglint.name" . }}}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
        - name: cache
          {{- if .Values.cache.claimName }}
          persistentVolumeClaim: {claimName: {{ quote .Values.cache.claimName }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ add .Values.cache.megabytes 1000 }}M}
          {{- end }}
        {{- with .Values.events.secretName }}
        - name: events
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "imglint.metadata" . | nindent 2 }}
data: {{ toJson .Values.config }}
---
apiVersion: v1
kind: Service
metadata: {{- include "imglint.metadata" . | nindent 2 }}
spec:
  selector: {{- include "imglint.labels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "imglint.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "imglint.labels" . | nindent 6 }}
