{{- /* (list ROOT ENABLED KIND): `auto` is true where the cluster has the Prometheus Operator's CRD. */}}
{{- define "seedsweep.monitors" }}
{{- $enabled := toString (index . 1) }}
{{- $known := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $known) }}true{{ end }}
{{- end }}

{{- $own := dict "app.kubernetes.io/name" "seedsweep" }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if include "seedsweep.monitors" (list $ .enabled "ServiceMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: seedsweep-operator
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict .labels $own | toJson }}
spec:
  selector:
    matchLabels: {{- include "seedsweep.selector" "operator" | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ quote .interval }}
      # Otherwise Prometheus would replace each sweep's namespace label with the operator's.
      honorLabels: true
      authorization:
        credentials: {name: seedsweep-metrics, key: token}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if include "seedsweep.monitors" (list $ .enabled "PrometheusRule") }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- $waits := dict "SeedSweepStalled" .stalledAfter "SeedSweepWaiting" .waitingFor }}
{{- $labels := .alertLabels }}
{{- range $rule := (first $rules.groups).rules }}
  {{- $_ := mergeOverwrite $rule.labels $labels }}
  {{- with get $waits $rule.alert }}{{ $_ := set $rule "for" . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: seedsweep
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge dict .labels $own | toJson }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: seedsweep-dashboards
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{ merge dict .labels $own | toJson }}
  annotations: {{ toJson .annotations }}
data:
  {{- range $path, $content := $.Files.Glob "files/dashboards/*.json" }}
  {{ base $path }}: {{ toString $content | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
{{- end }}
