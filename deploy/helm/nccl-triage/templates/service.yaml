{{- if and (gt (int .Values.service.replicas) 1) (not .Values.databaseSecret) }}
{{- fail "service.replicas above 1 needs databaseSecret: SQLite serves one" }}
{{- end }}
{{- /* Release 0.1 could make one of this type. Helm 4 cannot change it, and would fail halfway. */}}
{{- if eq (lookup "apps/v1" "Deployment" .Release.Namespace "nccl-triage" | dig "spec" "strategy" "type" "") "RollingUpdate" }}
{{- $patch := `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}` }}
{{- fail (printf "the service's replicas must restart together; first run: kubectl --namespace=%s patch deploy/nccl-triage --type=merge --patch='%s'" .Release.Namespace $patch) }}
{{- end }}
{{- $scheme := include "nccl-triage.scheme" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nccl-triage
spec:
  replicas: {{ .Values.service.replicas }}
  strategy: {type: Recreate}  # No old replica may run while a new one migrates the database.
  selector:
    matchLabels: {{- include "nccl-triage.labels" "service" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nccl-triage.labels" "service" | nindent 8 }}
      annotations:
        nccl-triage/settings: {{ include "nccl-triage.settings" . | sha256sum | quote }}
    spec:
      {{- include "nccl-triage.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.service.nodeSelector }}
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      initContainers:
        {{- include "nccl-triage.token" (dict "root" . "role" "admin" "resources" .Values.service.resources) | nindent 8 }}
      containers:
        - name: service
          {{- include "nccl-triage.image" . | nindent 10 }}
          {{- include "nccl-triage.unprivileged" . | nindent 10 }}
          {{- if .Values.service.tls }}
          args: [k8s, serve, /run/service-tls]
          {{- else }}
          args: [serve]
          env:
            # For the admins' commands, run with kubectl exec.
            - {name: NCCL_TRIAGE_URL, value: "http://127.0.0.1:8470"}
          {{- end }}
          ports: [{name: {{ $scheme }}, containerPort: 8470}]
          startupProbe: {httpGet: {path: /healthz, port: 8470, scheme: {{ upper $scheme }}}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: 8470, scheme: {{ upper $scheme }}}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: 8470, scheme: {{ upper $scheme }}}, timeoutSeconds: 10, periodSeconds: 5}
          resources: {{ toJson .Values.service.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/nccl-triage, readOnly: true}
            - {name: secret, mountPath: /run/secret, readOnly: true}
            - {name: tokens, mountPath: /run/tokens, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.service.tls }}
            - {name: tls, mountPath: /run/service-tls, readOnly: true}
            {{- end }}
            {{- if .Values.slackSecret }}
            - {name: slack, mountPath: /run/slack, readOnly: true}
            {{- end }}
            {{- if .Values.databaseSecret }}
            - {name: database, mountPath: /run/database, readOnly: true}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: nccl-triage}}
        - {name: secret, secret: {secretName: {{ include "nccl-triage.signingSecret" . | quote }}}}
        - {name: tokens, emptyDir: {medium: Memory}}
        - {name: data, persistentVolumeClaim: {claimName: nccl-triage}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.service.tls }}
        - {name: tls, secret: {secretName: {{ include "nccl-triage.serviceTlsSecret" . | quote }}}}
        {{- end }}
        {{- with .Values.slackSecret }}
        - {name: slack, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.databaseSecret }}
        - {name: database, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: nccl-triage
  labels: {{- include "nccl-triage.labels" "service" | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "nccl-triage.labels" "service" | nindent 4 }}
  ports: [{name: {{ $scheme }}, port: 8470, targetPort: {{ $scheme }}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nccl-triage
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.volume.accessMode }}]
  {{- if kindIs "string" .Values.volume.storageClassName }}
  storageClassName: {{ quote .Values.volume.storageClassName }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.volume.size }}}}
