{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (dict "app.kubernetes.io/name" "nccl-triage") ($monitoring.labels | default dict) }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nccl-triage
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "nccl-triage.labels" "service" | nindent 6 }}
  endpoints:
    - port: {{ include "nccl-triage.scheme" . }}
      scheme: {{ include "nccl-triage.scheme" . }}
      path: /metrics
      honorLabels: true  # `node` and `cluster` say what a figure is about, not where the service runs.
      {{- if .Values.service.tls }}
      tlsConfig:
        serverName: nccl-triage.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "nccl-triage.serviceTlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nccl-triage
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
# Grafana's sidecar loads the ConfigMaps that have the label grafana_dashboard.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nccl-triage-dashboard
  labels: {{ toJson (merge (dict) $labels (dict "grafana_dashboard" "1")) }}
data:
  nccl-triage.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
