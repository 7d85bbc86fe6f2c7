{{- /* Helm renders this file first, as its name sorts last. */}}
{{- if has .Release.Namespace .Values.namespaces }}
{{- fail (printf "Sweeps may not run in the operator's own namespace (%s), where their pods could mount its credentials. Install with `--namespace seedsweep --create-namespace`, or change `namespaces`." .Release.Namespace) }}
{{- end }}
{{- if and (not .Values.store.url) (or .Values.store.endpoint .Values.store.caBundle) }}
{{- fail "store.endpoint and store.caBundle are for a bucket of your own. Set store.url to s3://bucket/prefix." }}
{{- end }}
{{- if and .Values.store.caBundle (or (contains "PRIVATE KEY" .Values.store.caBundle) (not (contains "BEGIN CERTIFICATE" .Values.store.caBundle))) }}
{{- fail "store.caBundle must be the text of PEM certificates, without a private key. Use --set-file store.caBundle=ca.crt." }}
{{- end }}
{{- range $namespace, $_ := .Values.store.serviceAccountAnnotations }}
{{- if not (has $namespace (append $.Values.namespaces $.Release.Namespace)) }}
{{- fail (printf "The keys of store.serviceAccountAnnotations are namespaces, but '%s' is neither the release's namespace nor listed in `namespaces`." $namespace) }}
{{- end }}
{{- end }}
{{- if and (include "seedsweep.generatesKeys" .) (.Capabilities.APIVersions.Has "argoproj.io/v1alpha1/Application") (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- fail "Argo CD cannot read the generated credentials back, so each sync would replace them. Set store.existingSecret: see docs/how-to/cloud.md." }}
{{- end }}
