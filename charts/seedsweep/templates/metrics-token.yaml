{{- /*
The token that a scraper sends to the operator. Kubernetes generates it, so that every rendering is
the same, as Argo CD needs. The account has no rights.
*/ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seedsweep-metrics
  namespace: {{ quote .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: seedsweep-metrics
  namespace: {{ quote .Release.Namespace }}
  annotations:
    kubernetes.io/service-account.name: seedsweep-metrics
