apiVersion: v1
kind: ConfigMap
metadata:
  name: seedsweep-operator
  namespace: {{ quote .Release.Namespace }}
data:
  settings.json: |
    {{- include "seedsweep.settings" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seedsweep-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "seedsweep.selector" "operator" | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "seedsweep.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seedsweep.selector" "operator" | nindent 8 }}
      annotations:
        checksum/settings: {{ include "seedsweep.settings" . | sha256sum }}
    spec:
      serviceAccountName: seedsweep-operator
      {{- include "seedsweep.pod" (list . "operator") | nindent 6 }}
      containers:
        - name: operator
          image: {{ include "seedsweep.image" (list . "control") | quote }}
          command: [python, -m, seedsweep_operator, /etc/seedsweep/settings.json]
          {{- if not .Values.monitoring.publicMetrics }}
          args: [--metrics-token=/etc/seedsweep-metrics/token]
          {{- end }}
          {{- include "seedsweep.clientEnv" (list . (dict "MALLOC_ARENA_MAX" "2")) | nindent 10 }}
            # Without it Kopf looks up the user's name, and this user has none.
            - name: POD_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources.operator }}
          {{- include "seedsweep.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/seedsweep}
            - {name: metrics-token, mountPath: /etc/seedsweep-metrics}
            {{- include "seedsweep.clientMounts" . | nindent 12 }}
      volumes:
        - {name: settings, configMap: {name: seedsweep-operator}}
        - name: metrics-token
          secret: {secretName: seedsweep-metrics, items: [{key: token, path: token}]}
        {{- include "seedsweep.clientVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: seedsweep-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "seedsweep.selector" "operator" | nindent 4 }}
spec:
  selector: {{- include "seedsweep.selector" "operator" | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
