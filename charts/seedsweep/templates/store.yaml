{{- /*
A server for each namespace, because one SeaweedFS does not keep its buckets apart: whoever may write
to one can copy an object into it from any other.
*/}}
{{- if not .Values.store.url }}
{{- range .Values.namespaces }}
{{- $server := include "seedsweep.server" . }}
{{- $bucket := include "seedsweep.bucket" . }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $server }}
  namespace: {{ quote $.Release.Namespace }}
  {{- include "seedsweep.kept" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $.Values.store.bundled.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $.Values.store.bundled.size }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $server }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "seedsweep.selector" $server | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "seedsweep.selector" $server | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seedsweep.selector" $server | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "seedsweep.pod" (list $ "store") | nindent 6 }}
      containers:
        - name: seaweedfs
          image: {{ quote $.Values.store.bundled.image }}
          workingDir: /data
          command:
            - /bin/sh
            - -c
            - {{ $.Files.Get "files/store.sh" | replace "$" "$$" | quote }}
            - store.sh
            # The master, volume and filer servers ask for no credentials, so they stay on loopback.
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.peers=none
            # The default port. Unless it is named, the filer is redirected and connects twice. If
            # those overlap, it hears of no new volumes, and cannot free what is deleted from them.
            - -master.port.grpc=19333
            - -master.telemetry=false
            - -volume.max=10000
            - -volume.preStopSeconds=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.config=/etc/seedsweep/identities.json
            - -s3.iam=false
            - -s3.port.iceberg=0
          env:
            - {name: WEED_MASTER_VOLUME_GROWTH_COPY_1, value: "1"}
            - {name: BUCKET, value: {{ $bucket }}}
            - {name: WEED_MASTER_MAINTENANCE_SLEEP_MINUTES, value: "10"}
            # The filer logs every write and deletion, and by default keeps that log for ever.
            - name: WEED_MASTER_MAINTENANCE_SCRIPTS
              value: |-
                s3.clean.uploads -timeAgo=1h
                fs.log.purge -daysAgo=2
            # The gateway's gRPC port manages identities and cannot be moved to loopback. With these
            # it asks for a client certificate, which nobody has.
            - {name: WEED_GRPC_CA, value: /etc/seedsweep/tls.crt}
            - {name: WEED_GRPC_S3_CERT, value: /etc/seedsweep/tls.crt}
            - {name: WEED_GRPC_S3_KEY, value: /etc/seedsweep/tls.key}
          ports:
            - {name: s3, containerPort: 8333}
          # Creates the bucket before the pod is ready, because no S3 identity is allowed to.
          # The gateway answers before the volume server has joined, and reads would fail until then.
          # store.sh writes space.json once it has set the bucket's rules.
          startupProbe:
            exec:
              command:
                - /bin/sh
                - -ec
                - |
                  weed shell -master=127.0.0.1:9333 >/tmp/setup <<END
                  s3.bucket.create -name {{ $bucket }}
                  s3.bucket.list
                  volume.list
                  END
                  grep -q DataNode /tmp/setup
                  grep -q '{{ $bucket }}[[:space:]].*size' /tmp/setup
                  test -e /tmp/space.json
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: s3}
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: s3}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $.Values.store.bundled.resources }}
          {{- include "seedsweep.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: server, mountPath: /etc/seedsweep}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ $server }}}}
        - name: server
          secret:
            secretName: {{ include "seedsweep.storeSecret" $ }}-servers
            items:
              - {key: {{ $server }}.json, path: identities.json}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $server }}
  namespace: {{ quote $.Release.Namespace }}
spec:
  selector: {{- include "seedsweep.selector" $server | nindent 4 }}
  ports:
    - {name: s3, port: 8333, targetPort: s3}
{{- end }}
{{- end }}
