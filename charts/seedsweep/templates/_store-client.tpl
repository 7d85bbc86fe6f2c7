{{/* What a long-lived container needs to talk to the store. seedsweep_operator.manifests.pods does it for Jobs. */}}

{{/* (list ROOT MORE_VARIABLES) */}}
{{- define "seedsweep.clientEnv" -}}
{{- $root := first . }}
{{- $env := merge (last .) (include "seedsweep.storeEnv" $root | fromJson) }}
{{- if $root.Values.store.caBundle }}{{ $_ := set $env "AWS_CA_BUNDLE" "/etc/seedsweep-ca/ca.crt" }}{{ end }}
{{- with include "seedsweep.storeSecret" $root }}
{{- /* Variables keep the keys that the pod started with. The mounted files follow the Secret. */}}
{{- $_ := set $env "SEEDSWEEP_STORE_KEYS" "/etc/seedsweep-keys" -}}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
env:
  {{- range $name, $value := $env }}
  - {name: {{ quote $name }}, value: {{ replace "$" "$$" $value | quote }}}
  {{- end }}
{{- end }}

{{- define "seedsweep.clientMounts" -}}
- {name: scratch, mountPath: /tmp}
{{- if include "seedsweep.storeSecret" . }}
- {name: keys, mountPath: /etc/seedsweep-keys}
{{- end }}
{{- if .Values.store.caBundle }}
- {name: ca, mountPath: /etc/seedsweep-ca}
{{- end }}
{{- end }}

{{- define "seedsweep.clientVolumes" -}}
- {name: scratch, emptyDir: {}}
{{- with include "seedsweep.storeSecret" . }}
- {name: keys, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- if .Values.store.caBundle }}
- {name: ca, configMap: {name: seedsweep-store-ca}}
{{- end }}
{{- end }}
