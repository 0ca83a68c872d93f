image:
  # Build it from the Containerfile, and name it here.
  repository: imglint
  tag: "" # the chart's appVersion
  pullSecrets: []
replicas: 2
# The pod's port. On a private GKE cluster take 10250: its firewall keeps the API server from this one.
port: 8443
# The pod's user and group. With null the cluster or the image chooses them, as OpenShift always does.
user: 65532

# The only registries that are contacted. An image from any other is unknown.
registries: [nvcr.io]
mode: warn # audit, warn or enforce
onPending: allow # a pod whose image is still being read
onUnknown: allow # a pod whose image cannot be read
allPods: false
# Places, as --target takes them, for what a pod leaves open.
targets: []
# Files for /etc/imglint, by name: imglint.toml, and any rule files or CA files that it or extraArgs names.
config: {}
extraArgs: []
extraEnv: []

# Where imglint may get the pull secrets, service accounts, ConfigMaps and Secrets that a pod names. It can never
# list or watch them. Elsewhere, private images need workload identity, and envFrom makes a pod unknown.
access:
  namespaces: []
  allNamespaces: false
  # In those namespaces it may also read the claims, queues, networks, runtimes and templates that a workload names.
  # This lets it read those that have no namespace, or stand in their operator's: device classes, Kueue's flavors,
  # node pools, SR-IOV policies and cluster runtimes.
  clusterObjects: true

serviceAccount:
  # Such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

events:
  # A Secret whose key "secret" push events must bring. Without one they are refused.
  secretName: ""
  publish: false

tls:
  # With neither of these, the chart makes a certificate for ten years, and keeps it over upgrades.
  certManager: false
  secretName: "" # of type kubernetes.io/tls; give its CA's PEM as caBundle
  caBundle: ""
  # Further names for the certificate, such as the one that a registry sends its events to.
  hosts: []

webhook:
  failurePolicy: Ignore # Fail keeps pods out while imglint is down
  timeoutSeconds: 10
  # Beside imglint's own namespace and kube-system.
  exemptNamespaces: []
  # For a server outside the cluster, in place of the Service.
  url: ""
  # Pods are always reviewed. Reviewing these too puts the answer in front of the person who applies them.
  workloads:
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets]}
    - {apiGroups: [batch], resources: [jobs, cronjobs]}
    - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs]}
    - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices]}
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
    - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets]}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs]}
    - {apiGroups: [nvidia.com], resources: [dynamographdeployments, dynamocomponentdeployments]}
    - {apiGroups: [apps.nvidia.com], resources: [nimservices, nimpipelines]}
    - {apiGroups: [serving.kserve.io], resources: [inferenceservices, llminferenceservices]}
    - {apiGroups: [argoproj.io], resources: [cronworkflows]}
    # Argo's controller updates a running workflow at every step.
    - {apiGroups: [argoproj.io], resources: [workflows], operations: [CREATE]}

mutate:
  # In these namespaces, new pods get the variables that are proved to mend them.
  namespaces: []

cache:
  megabytes: 2000
  # A ReadWriteMany claim lets the replicas share what they have read. The default is an emptyDir each.
  claimName: ""

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
