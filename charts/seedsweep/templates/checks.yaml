{{- if has .Release.Namespace .Values.namespaces }}
{{- fail (printf "Sweeps may not run in the operator's own namespace (%s), where their pods could mount its credentials. Install with `--namespace seedsweep --create-namespace`, or change `namespaces`." .Release.Namespace) }}
{{- end }}
{{- if and (not .Values.store.url) (or .Values.store.endpoint .Values.store.existingSecret) }}
{{- fail "store.endpoint and store.existingSecret are for a bucket of your own. Set store.url to s3://bucket/prefix." }}
{{- end }}
