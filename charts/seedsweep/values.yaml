# The namespaces where sweeps may run. They must exist, and must not include the release's own.
namespaces: [default]

# Create NetworkPolicies that block each of those namespaces from the others' bundled stores and,
# if there are several, from the operator's metrics.
networkPolicies: true

images:
  # Where you pushed seedsweep-control, -torch and -tensorflow. `localhost` is for images that
  # were loaded into the nodes by hand.
  registry: localhost
  # The images' tag. The default is the chart's appVersion.
  tag: ""
  # Names of pull Secrets. They must exist in the release's namespace and in each of `namespaces`.
  pullSecrets: []

store:
  # Your own bucket, as s3://bucket/prefix. Each namespace gets a folder under the prefix.
  # If it is empty, the chart runs an S3 server on a volume for each namespace.
  url: ""
  # The URL of the S3 server, if it is not AWS.
  endpoint: ""
  region: us-east-1
  # PEM certificates to trust for that server, instead of the public authorities.
  caBundle: ""
  # The name of a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It must exist in the
  # release's namespace and in each of `namespaces`. Bundled servers also need a Secret called
  # NAME-servers: see "Argo CD" in docs/how-to/cloud.md. If this is empty, your own bucket is
  # reached through IAM roles, and the chart generates keys for bundled servers.
  existingSecret: ""
  # Extra environment variables for the containers that talk to the store.
  env: {}
  # Service account annotations, such as IRSA roles, keyed by namespace. The entry for the
  # release's namespace applies to the operator.
  serviceAccountAnnotations: {}
  # The S3 servers that the chart runs when `url` is empty.
  bundled:
    image: docker.io/chrislusf/seaweedfs:4.18
    # The size of each server's volume.
    size: 20Gi
    # If this is empty, the cluster's default StorageClass is used.
    storageClass: ""
    resources:
      requests: {cpu: 100m, memory: 1Gi}

training:
  # GPUs per training pod, unless a sweep sets `gpus`. Use 0 on a cluster without GPUs.
  gpus: 1
  # The GPU resource that pods request. It can be a MIG slice, such as nvidia.com/mig-1g.10gb.
  gpuResource: nvidia.com/gpu
  # The runtime class of GPU pods. On k3s and RKE2, set it to `nvidia`, or pods cannot see their GPU.
  runtimeClassName: ""
  # After this time a pod finishes its runs and gives up its GPUs, so that other work gets a turn.
  # It does so sooner for a sweep that is waiting for its first GPU.
  turnSeconds: 600
  # How much time a stopping pod gets to store its checkpoint.
  terminationGracePeriodSeconds: 120
  # A default PodTemplateSpec for all training pods. A sweep's own is merged over it.
  podTemplate: {}

# Kueue settings for all Jobs. A sweep's own kueue.x-k8s.io/ labels override them.
kueue:
  # A LocalQueue of this name must exist in each of `namespaces`.
  queueName: ""
  # The name of a WorkloadPriorityClass.
  priorityClass: ""

# An idle pod in each namespace, through which `seedsweep submit`, `logs` and `fetch` reach the store.
# Those commands do not work without it.
courier:
  enabled: true

monitoring:
  # The metrics hold every namespace's scores, so a scraper must send the token in the Secret
  # seedsweep-metrics, as the ServiceMonitor does. With true, they need no token.
  publicMetrics: false
  # Here and under `alerts`, `enabled` is true, false or auto. With auto, the object is created if
  # the cluster has the Prometheus Operator's CRD. Set the `labels` that your Prometheus selects.
  serviceMonitor: {enabled: auto, interval: 5s, labels: {}}
  # `labels` go on the PrometheusRule, and `alertLabels` on each alert, for routing.
  # docs/how-to/monitoring.md explains the two durations.
  alerts: {enabled: auto, labels: {}, alertLabels: {}, stalledAfter: 2h, waitingFor: 15m}
  # ConfigMaps for Grafana's sidecar. The default namespace is the release's.
  dashboards: {enabled: true, namespace: "", labels: {grafana_dashboard: "1"}, annotations: {}}

# Where pods are scheduled. Each entry takes nodeSelector, tolerations, affinity and
# priorityClassName. `steps` are the prepare and analysis pods. For training pods, use podTemplate.
placement:
  operator: {}
  store: {}
  courier: {}
  steps: {}

# Requests and limits for each container. A sweep's podTemplate can override `train` and `runner`.
resources:
  operator:
    requests: {cpu: 50m, memory: 200Mi}
    limits: {memory: 1Gi}
  courier:
    # On a busy node, a lower CPU request makes `submit`, `logs` and `fetch` slower.
    requests: {cpu: 100m, memory: 64Mi}
    # Limits are set because a namespace with a quota on limits rejects pods that have none.
    limits: {cpu: "1", memory: 512Mi}
  prepare:
    requests: {cpu: 250m, memory: 512Mi}
  runner:
    requests: {cpu: 50m, memory: 128Mi}
  train:
    requests: {cpu: "1", memory: 2Gi}
  analysis:
    requests: {cpu: 250m, memory: 512Mi}
