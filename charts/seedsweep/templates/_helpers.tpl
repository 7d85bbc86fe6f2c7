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
{{ if include "seedsweep.generatesKeys" . }}seedsweep-store{{ else }}{{ .Values.store.existingSecret }}{{ end }}
{{- end }}

{{- define "seedsweep.generatesKeys" -}}
{{ if not (or .Values.store.url .Values.store.existingSecret) }}true{{ end }}
{{- end }}

{{/* Annotations for objects that neither Helm nor Argo CD may ever delete. */}}
{{- define "seedsweep.kept" -}}
annotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{- define "seedsweep.storeEnv" -}}
{{- /* With the metadata service, a missing credential would fall back on the node's role. */}}
{{- $env := dict "AWS_DEFAULT_REGION" .Values.store.region "AWS_EC2_METADATA_DISABLED" "true" }}
{{- mergeOverwrite $env .Values.store.env | toJson }}
{{- end }}

{{/* The url and endpoint of each namespace. */}}
{{- define "seedsweep.stores" -}}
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
{{- toJson $stores }}
{{- end }}

{{/* What the operator reads as seedsweep_operator.settings.Settings. */}}
{{- define "seedsweep.settings" -}}
{{- $labels := dict }}
{{- with .Values.kueue.queueName }}{{ $_ := set $labels "kueue.x-k8s.io/queue-name" . }}{{ end }}
{{- with .Values.kueue.priorityClass }}{{ $_ := set $labels "kueue.x-k8s.io/priority-class" . }}{{ end }}
{{- dict
  "stores" (include "seedsweep.stores" . | fromJson)
  "storeEnv" (include "seedsweep.storeEnv" . | fromJson)
  "storeSecret" (include "seedsweep.storeSecret" . | default nil)
  "storeCaBundle" (ternary nil "seedsweep-store-ca" (empty .Values.store.caBundle))
  "serviceAccount" "seedsweep"
  "controlImage" (include "seedsweep.image" (list . "control"))
  "torchImage" (include "seedsweep.image" (list . "torch"))
  "tensorflowImage" (include "seedsweep.image" (list . "tensorflow"))
  "pullSecrets" .Values.images.pullSecrets
  "gpus" .Values.training.gpus
  "gpuResource" .Values.training.gpuResource
  "runtimeClassName" .Values.training.runtimeClassName
  "resources" (omit .Values.resources "operator" "courier")
  "podTemplate" .Values.training.podTemplate
  "graceSeconds" .Values.training.terminationGracePeriodSeconds
  "turnSeconds" (.Values.training.turnSeconds | default 600)
  "stepPlacement" .Values.placement.steps
  "jobLabels" $labels
  | toPrettyJson }}
{{- end }}

{{/* The part of a pod's spec that the chart's own pods share: (list ROOT PLACEMENT) */}}
{{- define "seedsweep.pod" -}}
{{- $root := first . -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with get $root.Values.placement (last .) }}
{{ toYaml . }}
{{- end }}
{{- with $root.Values.images.pullSecrets }}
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
