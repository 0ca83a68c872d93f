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
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [get]}
  - {apiGroups: [serving.kserve.io], resources: [servingruntimes], verbs: [get, list]}
  - {apiGroups: [serving.kserve.io], resources: [llminferenceserviceconfigs], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [workflowtemplates], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
{{- end }}
{{- if .Values.access.clusterObjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}-cluster-objects
  labels: {{- include "imglint.labels" . | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, resourceflavors], verbs: [get]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get]}
  - {apiGroups: [cloud.google.com], resources: [computeclasses], verbs: [get]}
  - {apiGroups: [sriovnetwork.openshift.io], resources: [sriovnetworknodepolicies], verbs: [list]}
  - {apiGroups: [mellanox.com], resources: [nicclusterpolicies], verbs: [list]}
  - {apiGroups: [networking.gke.io], resources: [networks, gkenetworkparamsets], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [get]}
  - {apiGroups: [serving.kserve.io], resources: [clusterservingruntimes], verbs: [get, list]}
  - {apiGroups: [argoproj.io], resources: [clusterworkflowtemplates], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}-cluster-objects
  labels: {{- include "imglint.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}-cluster-objects}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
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
