apiVersion: apps/v1
kind: Deployment
metadata:
  name: nccl-triage-operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "nccl-triage.labels" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nccl-triage.labels" "operator" | nindent 8 }}
      annotations:
        nccl-triage/settings: {{ include "nccl-triage.settings" . | sha256sum | quote }}
    spec:
      {{- include "nccl-triage.pod" . | nindent 6 }}
      serviceAccountName: nccl-triage-operator
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "nccl-triage.labels" "operator" | nindent 14 }}
      initContainers:
        {{- include "nccl-triage.token" (dict "root" . "role" "controller" "resources" .Values.operator.resources) | nindent 8 }}
      containers:
        - name: operator
          {{- include "nccl-triage.image" . | nindent 10 }}
          {{- include "nccl-triage.unprivileged" . | nindent 10 }}
          args: [k8s, operator]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{name: https, containerPort: 8443}]
          startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson .Values.operator.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/nccl-triage, readOnly: true}
            - {name: tokens, mountPath: /run/tokens, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            {{- include "nccl-triage.serviceCaMount" . | nindent 12 }}
      volumes:
        - {name: settings, configMap: {name: nccl-triage}}
        - {name: secret, secret: {secretName: {{ include "nccl-triage.signingSecret" . | quote }}}}
        - {name: tokens, emptyDir: {medium: Memory}}
        - {name: tls, secret: {secretName: {{ include "nccl-triage.operatorTlsSecret" . | quote }}}}
        {{- include "nccl-triage.serviceCaVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: nccl-triage-operator
spec:
  selector: {{- include "nccl-triage.labels" "operator" | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: https}]
