{{- /* The operator cannot see other namespaces, so a sweep there would never start. */ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: seedsweep-namespaces
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [seedsweep.dev], apiVersions: [v1alpha1], resources: [seedsweeps], operations: [CREATE]}
  validations:
    - expression: {{ printf "request.namespace in %s" (toJson .Values.namespaces) | quote }}
      message: seedsweep does not serve this namespace. Ask the administrator to add it to the chart's `namespaces`.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: seedsweep-namespaces
spec:
  policyName: seedsweep-namespaces
  validationActions: [Deny]
