# Amazon EKS, with results in S3 and a role for each namespace. This has not been run on EKS.
# docs/how-to/cloud.md has the roles' policies.
namespaces: [research]

images:
  registry: 111122223333.dkr.ecr.us-west-2.amazonaws.com

store:
  url: s3://my-bucket/seedsweep
  region: us-west-2
  # For IRSA. With Pod Identity leave these out, and associate the roles with the service accounts.
  serviceAccountAnnotations:
    seedsweep:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/seedsweep-operator
    research:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/seedsweep-research

# Karpenter's default root volume of 20 GiB is too small for the training image and its data.
# Give the GPU nodes' EC2NodeClass a larger one:
#   blockDeviceMappings:
#     - {deviceName: /dev/xvda, ebs: {volumeSize: 100Gi, volumeType: gp3}}
training:
  # Do not add karpenter.sh/do-not-disrupt. On a spot notice Karpenter would not stop the pod, so
  # it would store no last checkpoint.
  podTemplate:
    spec:
      # One kind of GPU, as scores differ between kinds, and a checkpoint resumes only on its own.
      nodeSelector:
        node.kubernetes.io/instance-type: g5.xlarge

resources:
  train:
    requests: {cpu: "3", memory: 12Gi}
