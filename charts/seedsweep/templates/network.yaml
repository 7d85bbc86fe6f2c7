{{- /* The gauges show every namespace's scores, so the sweeps' pods must not reach them. */}}
{{- if and .Values.networkPolicies (gt (len .Values.namespaces) 1) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seedsweep-operator
  namespace: {{ quote .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "seedsweep.selector" "operator" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson .Values.namespaces }}}
{{- end }}
{{- if and .Values.networkPolicies (not .Values.store.url) }}
{{- range .Values.namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "seedsweep.server" . }}
  namespace: {{ quote $.Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "seedsweep.selector" (include "seedsweep.server" .) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8333}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        - podSelector:
            matchLabels: {{- include "seedsweep.selector" "operator" | nindent 14 }}
{{- end }}
{{- end }}
