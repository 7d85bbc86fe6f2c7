{{/* Names are fixed, because the CRD allows only one release in a cluster. */}}

{{- define "seedsweep.selector" -}}
app.kubernetes.io/name: seedsweep
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* (list ROOT NAME) */}}
{{- define "seedsweep.image" -}}
{{- $root := first . -}}
{{ $root.Values.images.registry }}/seedsweep-{{ last . }}:{{ $root.Values.images.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* A namespace's name, short enough for a prefix within the 63 characters of other names. */}}
{{- define "seedsweep.short" -}}
{{ if le (len .) 52 }}{{ . }}{{ else }}{{ trunc 36 . }}-{{ sha256sum . | trunc 16 }}{{ end }}
{{- end }}

{{/* A namespace's bundled server, and the bucket in it. */}}
{{- define "seedsweep.server" }}store-{{ include "seedsweep.short" . }}{{ end }}
{{- define "seedsweep.bucket" }}seedsweep-{{ include "seedsweep.short" . }}{{ end }}

{{- define "seedsweep.storeSecret" -}}
{{ if .Values.store.url }}{{ .Values.store.existingSecret }}{{ else }}seedsweep-store{{ end }}
{{- end }}

{{- define "seedsweep.storeEnv" -}}
{{- /* With the metadata service, a missing credential would fall back on the node's role. */}}
{{- $env := dict "AWS_DEFAULT_REGION" .Values.store.region "AWS_EC2_METADATA_DISABLED" "true" }}
{{- mergeOverwrite $env .Values.store.env | toJson }}
{{- end }}

{{/* What the operator reads as seedsweep_operator.settings.Settings. */}}
{{- define "seedsweep.settings" -}}
{{- $stores := dict }}
{{- range .Values.namespaces }}
  {{- if $.Values.store.url }}
    {{- $url := printf "%s/%s" (trimSuffix "/" $.Values.store.url) . }}
    {{- $_ := set $stores . (dict "url" $url "endpoint" ($.Values.store.endpoint | default nil)) }}
  {{- else }}
    {{- $endpoint := printf "http://%s.%s.svc:8333" (include "seedsweep.server" .) $.Release.Namespace }}
    {{- $_ := set $stores . (dict "url" (print "s3://" (include "seedsweep.bucket" .)) "endpoint" $endpoint) }}
  {{- end }}
{{- end }}
{{- dict
  "stores" $stores
  "storeEnv" (include "seedsweep.storeEnv" . | fromJson)
  "storeSecret" (include "seedsweep.storeSecret" . | default nil)
  "serviceAccount" "seedsweep"
  "controlImage" (include "seedsweep.image" (list . "control"))
  "torchImage" (include "seedsweep.image" (list . "torch"))
  "pullSecrets" .Values.images.pullSecrets
  "gpus" .Values.training.gpus
  "gpuResource" .Values.training.gpuResource
  "resources" (omit .Values.resources "operator")
  "podTemplate" .Values.training.podTemplate
  | toPrettyJson }}
{{- end }}

{{/* The part of a pod's spec that the operator and the store share. */}}
{{- define "seedsweep.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "seedsweep.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
