# standalone: a Deployment, with a layer for each zone.
# sidecar: a router on every node, which prefers that node's workers, with a layer for each node.
mode: standalone
# In standalone mode.
replicas: 3

image:
  repository: iris
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a Secret with the keys `seed` and `admin-token`.
secret: ""

# Required: the Service behind each pool.
#   web: { service: web, namespace: shop, port: http, layerBy: node, grace: 60s }
# All but `service` are optional.
discovery: {}

# iris.toml. The chart adds [admin], [kubernetes] and each pool's discovery.
config: |
  [[listeners]]
  address = "0.0.0.0:8080"

# One for each listener. The router is not root, so `listen` is 1024 or more.
ports:
  - { name: http, port: 80, listen: 8080 }

service:
  type: ClusterIP
  annotations: {}
  # Local keeps traffic on the node where it arrives.
  internalTrafficPolicy: Cluster
  externalTrafficPolicy: Cluster

shareQuarantines: true

# Makes the routers a StatefulSet, with a volume for each one's state_dir. Without it they refuse tenants
# by the API, which a moved pod would lose. In standalone mode.
persistence:
  enabled: false
  size: 1Gi
  # By default, the cluster's.
  storageClass: ""

# Routers that an update, or in standalone mode an eviction, may take away at once.
maxUnavailable: 1
# Time for balancers to stop sending before the router closes its listeners.
stopDelaySeconds: 5
# Must exceed stopDelaySeconds plus timeouts.drain.
terminationGracePeriodSeconds: 35

# For certificates and tenants' files.
volumes: []
volumeMounts: []

resources:
  requests: { cpu: 100m, memory: 128Mi }
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
