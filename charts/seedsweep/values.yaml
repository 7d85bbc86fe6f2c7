# The namespaces that may hold sweeps. Each must exist, and none may be the release's own.
namespaces: [default]

# Keeps those namespaces from each other's bundled servers and, if there are several, from the gauges.
networkPolicies: true

images:
  # Where you pushed seedsweep-control, -torch and -tensorflow. `localhost` is for images that
  # were loaded into the nodes by hand.
  registry: localhost
  # The default is the chart's appVersion.
  tag: ""
  # Names of Secrets, in the release's namespace and in each one above.
  pullSecrets: []

store:
  # s3://bucket/prefix of a bucket of your own, under which each namespace gets a folder.
  # If it is empty, the chart runs an S3 server on a volume for each namespace.
  url: ""
  # For a server other than AWS.
  endpoint: ""
  region: us-east-1
  # PEM certificates that vouch for that server, in place of the public authorities.
  caBundle: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, under this name in the release's
  # namespace and in each one above. Bundled servers also read NAME-servers: see docs/how-to/cloud.md.
  # If it is empty, roles give access to your own bucket, and bundled servers get generated keys.
  existingSecret: ""
  # More variables for the containers that talk to the store.
  env: {}
  # Annotations of the service accounts, by namespace. The release's namespace is the operator's.
  serviceAccountAnnotations: {}
  bundled:
    image: docker.io/chrislusf/seaweedfs:4.18
    size: 20Gi
    # The default is the cluster's.
    storageClass: ""
    resources:
      requests: {cpu: 100m, memory: 1Gi}

training:
  # GPUs per training pod, where a sweep does not say.
  gpus: 1
  # Or a slice, such as nvidia.com/mig-1g.10gb.
  gpuResource: nvidia.com/gpu
  # For pods with a GPU. k3s and RKE2 give a container its GPU only with `nvidia` here.
  runtimeClassName: ""
  # How long a pod that is told to stop has to store its checkpoint.
  terminationGracePeriodSeconds: 120
  # A PodTemplateSpec that lies under every sweep's.
  podTemplate: {}

# For every Job of a sweep that has no such label of its own.
kueue:
  # A LocalQueue of this name must exist in each namespace above.
  queueName: ""
  # A WorkloadPriorityClass.
  priorityClass: ""

# An idle pod in each namespace, through which `seedsweep submit`, `logs` and `fetch` reach the store.
courier:
  enabled: true

monitoring:
  # `auto` makes each where the cluster has the Prometheus Operator's CRD; or true, or false.
  serviceMonitor: {enabled: auto, interval: 5s, labels: {}}
  # `labels` go on the PrometheusRule, `alertLabels` on each alert.
  alerts: {enabled: auto, labels: {}, alertLabels: {}, stalledAfter: 2h, waitingFor: 15m}
  # ConfigMaps for Grafana's sidecar. The default namespace is the release's.
  dashboards: {enabled: true, namespace: "", labels: {grafana_dashboard: "1"}, annotations: {}}

# Each takes nodeSelector, tolerations, affinity and priorityClassName. `steps` are the prepare and
# analysis pods; training pods follow their podTemplate.
placement:
  operator: {}
  store: {}
  courier: {}
  steps: {}

# By container. A sweep's podTemplate overrides those of `train` and `runner`.
resources:
  operator:
    requests: {cpu: 50m, memory: 200Mi}
    limits: {memory: 1Gi}
  courier:
    # On a busy node, a command's wait follows this share of the CPU.
    requests: {cpu: 100m, memory: 64Mi}
    # A namespace with a quota on limits takes no pod without them.
    limits: {cpu: "1", memory: 512Mi}
  prepare:
    requests: {cpu: 250m, memory: 512Mi}
  runner:
    requests: {cpu: 50m, memory: 128Mi}
  train:
    requests: {cpu: "1", memory: 2Gi}
  analysis:
    requests: {cpu: 250m, memory: 512Mi}
