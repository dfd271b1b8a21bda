image:
  # Required. No image is published: build deploy/Dockerfile and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# 3 or 5. The first three pods found the cluster, and the other two join it.
replicas: 3
# Set once the cluster has formed. From then on a pod with an empty volume joins it, and cannot found another.
formed: false
# Set for the upgrade from 5 to 3, after `chancery member remove` of the last two.
membersRemoved: false

# Secrets that you make in the release's namespace.
secrets:
  # tls.crt, tls.key and ca.crt. The certificate needs the DNS name replica.chancery.internal.
  tls: chancery-tls
  # root.token
  rootToken: chancery-root-token
  # data.keys. Empty for no encryption at rest.
  keys: ""

# Further flags of `chancery serve`, such as {region: eu, retire_after: 15m}.
settings:
  log_format: json

storage:
  # Three times the store's quota, and some room.
  size: 10Gi
  # Default: the cluster's default class.
  className: ""

# A limit on memory also sets --memory-bytes, which is otherwise 2 GiB.
resources:
  requests: { cpu: 500m, memory: 512Mi }

# Whether a pod stays pending rather than make the zones, or the nodes, uneven. Nodes that lack the label
# topology.kubernetes.io/zone need `zones: ScheduleAnyway`.
spread:
  zones: DoNotSchedule
  nodes: ScheduleAnyway

# A further Service, with the xDS port alone, for proxies outside the cluster.
external:
  enabled: false
  type: LoadBalancer
  annotations: {}

clusterDomain: cluster.local
# "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
