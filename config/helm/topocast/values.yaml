# Topograph's values work too, in their 0.5 spellings as well. docs/migrating.md lists them.

# Where the wiring is learnt. `test` is a made-up cluster, so that the defaults install anywhere.
provider:
  name: test
  params: {}

# Several providers in place of `provider`, and the operator's corrections, as in the config file. A relative
# `credentialsPath` names a key of `config.credentialsSecret`.
providers: []
overrides: []

# The one place where it is published, unless `sinks` is set.
engine:
  name: k8s
  params: {}

# As in the config file. RBAC follows from these and the provider. An empty list of sinks means none.
# sinks: [{name: labels, engine: k8s}]
sources: []

# After `helm uninstall`, a Job removes the labels, objects, state and lease that this release has left.
pruneOnUninstall: false

# Lets the server change nothing in a Node's spec but to remove a sink's startupTaint, and delete only Topologies that
# topocast made. Unless `enabled` is set, it is on from Kubernetes 1.30 if a sink has that taint or the broker has its policy.
validatingAdmissionPolicy: {}

# Any other key of the config file, such as `guard`, and three of the chart's own.
config:
  requestAggregationDelay: 15s
  # A Secret with the key credentials.yaml.
  credentialsSecret: ""
  # Secrets with the key `token`. The first token may do everything, and the second may only read. With neither, and
  # no `http: {anonymous: read}`, the API answers only `kubectl exec`, `kubectl port-forward`, probes and scrapers.
  tokenSecret: ""
  readTokenSecret: ""

# What keeps an invalid config from being installed.
validation:
  # Checks names, keys and types while the chart is rendered.
  enabled: true
  # The names of the providers, engines and sources that plugins add to the image.
  plugins: []
  # Also runs `topocast validate` in a Job before each install and upgrade, which checks everything else.
  hook: true

# `qps` and `burst`.
kubeClient: {}
nfdNamespace: node-feature-discovery
verbosity: 3

otlp:
  # Traces are sent only if this is set: http://collector.observability:4318
  endpoint: ""
  # The share of traces to keep.
  sampleRatio: 1
  # A Secret whose key `headers` holds name=value pairs, parted by commas.
  headersSecret: ""

# Build the image from the Dockerfile, push it, and name it here.
image:
  repository: topocast
  # Default: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# One replica writes. The others stand by, and pass requests on to it.
replicaCount: 1
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccount:
  create: true
  name: ""
  automount: true
  annotations: {}
rbac:
  create: true
  # Cluster-wide rules for plugins, and for HTTP requests that name other components.
  extraRules: []
  # Lets `topocast prune`, run in the pod, remove what a removed sink left. Turn it off again afterwards.
  prune: false
  # Lets a slinky sink ask slurmctld what it holds. That takes exec, which RBAC grants for every pod of Slurm's namespace.
  slinkyReadBack: false

service:
  type: ClusterIP
  port: 49021
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# Each is laid over the chart's own probe.
startupProbe: {failureThreshold: 60, periodSeconds: 2}
livenessProbe: {timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {timeoutSeconds: 5, periodSeconds: 5}
# From name to value, or to `{valueFrom: ...}`.
env: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# Default: replicas prefer different Nodes.
affinity: {}
priorityClassName: ""
initContainers: []
lifecycle: {}
volumes: []
volumeMounts: []

ingress:
  enabled: false
  className: ""
  annotations: {}
  # Items of `host` and `paths`.
  hosts: []
  tls: []
gatewayAPI:
  enabled: false
  parentRefs: []
  hostnames: []
  # Default: everything goes to the Service.
  rules: []
  annotations: {}
serviceMonitor:
  enabled: false
  # Default: the release's.
  namespace: ""
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  # Default: the release's.
  namespace: ""
  labels: {}
  # PromQL matchers for this release's series, such as job="topocast". Default: the labels that serviceMonitor gives.
  selector: ""
networkPolicy:
  # Admits this release's own pods, the scraper's namespace and `extraIngress`.
  enabled: false
  # Default: serviceMonitor.namespace, if that is enabled.
  metricsScraperNamespace: ""
  extraIngress: []
  # If set, egress is limited to these, DNS and this release. Include the API server and the provider's API.
  extraEgress: []
tests:
  enabled: true

# The per-node agent. It runs for infiniband-k8s, lldp-k8s, nscale and akamai. `enabled: true` also runs it for aws,
# gcp, oci and nebius, for Nodes that have no providerID; `enabled: false` never runs it.
nodeDataBroker:
  # What the provider's tool needs of the host: privilege for ibnetdiscover, or lldpd's socket.
  hostAccess: false
  # For a cloud whose metadata service pods cannot reach.
  hostNetwork: false
  port: 8080
  validatingAdmissionPolicy:
    # Holds each broker to topocast's annotations on its own Node. Needs Kubernetes 1.30.
    enabled: false
  # Items of `name`, `mountPath`, `data` and, for a single file, `subPath`.
  configMapMounts: []
  serviceAccount:
    create: true
    name: ""
    automount: true
    annotations: {}
  rbac:
    create: true
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 256Mi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  startupProbe: {failureThreshold: 30, periodSeconds: 10}
  env: {}
  podLabels: {}
  podAnnotations: {}
  # Default: provider.params.nodeSelector.
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  affinity: {}
  priorityClassName: ""
  initContainers: []
  lifecycle: {}
  volumes: []
  volumeMounts: []
