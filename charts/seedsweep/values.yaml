# The namespaces that may hold sweeps. Each must exist, and none may be the release's own.
namespaces: [default]

images:
  # Where you pushed seedsweep-control and seedsweep-torch. `localhost` is for images that were
  # loaded into the nodes by hand.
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
  # For your own bucket: a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, under this name
  # in the release's namespace and in each one above. Leave it empty if roles give access.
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
      requests: {cpu: 100m, memory: 256Mi}

training:
  # GPUs per training pod, where a sweep does not say.
  gpus: 1
  gpuResource: nvidia.com/gpu
  # A PodTemplateSpec that lies under every sweep's.
  podTemplate: {}

# By container. A sweep's podTemplate overrides those of `train` and `runner`.
resources:
  operator:
    requests: {cpu: 50m, memory: 200Mi}
    limits: {memory: 1Gi}
  prepare:
    requests: {cpu: 250m, memory: 512Mi}
  runner:
    requests: {cpu: 50m, memory: 128Mi}
  train:
    requests: {cpu: "1", memory: 2Gi}
  analysis:
    requests: {cpu: 250m, memory: 512Mi}
