# GKE Standard, with training on Spot VMs and results on the bundled servers. This has not been run
# on GKE. docs/how-to/cloud.md shows how to use Cloud Storage instead.
namespaces: [research]

images:
  registry: us-docker.pkg.dev/my-project/seedsweep

store:
  bundled:
    storageClass: standard-rwo
    size: 100Gi

training:
  podTemplate:
    spec:
      # One kind of GPU, as scores differ between kinds, and a checkpoint resumes only on its own.
      nodeSelector:
        cloud.google.com/gke-accelerator: nvidia-l4
        cloud.google.com/gke-spot: "true"
      tolerations:
        - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}

placement:
  # Pods that are being reclaimed write their checkpoints there.
  store:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: cloud.google.com/gke-spot, operator: DoesNotExist}

resources:
  train:
    requests: {cpu: "3", memory: 10Gi}
