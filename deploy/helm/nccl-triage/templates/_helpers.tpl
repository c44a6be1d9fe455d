{{- define "nccl-triage.labels" -}}
app.kubernetes.io/name: nccl-triage
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "nccl-triage.image" -}}
image: {{ required "set image.name to the image that you built from deploy/Containerfile" .Values.image.name | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "nccl-triage.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "nccl-triage.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Not empty if this setting is on. A setting may be given as text, or as 0 or 1. */}}
{{- define "nccl-triage.isOn" -}}
{{ if has (toString . | lower) (list "true" "yes" "on" "1") }}true{{ end }}
{{- end }}

{{/* With --reuse-values, the values that a release has added are missing, so none is assumed. */}}
{{- define "nccl-triage.signingSecret" -}}
{{ .Values.signingSecret | default "nccl-triage" }}
{{- end }}

{{/* The Secret with a certificate that the chart does not make itself, if there is one. */}}
{{- define "nccl-triage.providedTlsSecret" -}}
{{- with .Values.certificate }}
{{- if .certManager }}nccl-triage-certificate{{ else }}{{ .secret | default "" }}{{ end }}
{{- end }}
{{- end }}

{{- define "nccl-triage.operatorTlsSecret" -}}
{{ include "nccl-triage.providedTlsSecret" . | default "nccl-triage-tls" }}
{{- end }}

{{- define "nccl-triage.serviceTlsSecret" -}}
{{ include "nccl-triage.providedTlsSecret" . | default "nccl-triage-service-tls" }}
{{- end }}

{{- define "nccl-triage.scheme" -}}
{{ if .Values.service.tls }}https{{ else }}http{{ end }}
{{- end }}

{{/* For the service's clients, which get its CA and not its key. */}}
{{- define "nccl-triage.serviceCaMount" -}}
{{- if .Values.service.tls -}}
- {name: service-ca, mountPath: /run/service-tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "nccl-triage.serviceCaVolume" -}}
{{- if .Values.service.tls -}}
- name: service-ca
  secret: {secretName: {{ include "nccl-triage.serviceTlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}

{{/* Signs a token for a role, so that the pod's other containers never see the secret. */}}
{{- define "nccl-triage.token" -}}
- name: token
  {{- include "nccl-triage.image" .root | nindent 2 }}
  {{- include "nccl-triage.unprivileged" . | nindent 2 }}
  command: [sh, -c, "nccl-triage token {{ .role }} >/run/tokens/{{ .role }}"]
  resources: {{ toJson .resources }}
  volumeMounts:
    - {name: settings, mountPath: /etc/nccl-triage, readOnly: true}
    - {name: secret, mountPath: /run/secret, readOnly: true}
    - {name: tokens, mountPath: /run/tokens}
    {{- if eq .role "admin" }}
    {{- /* With the database, a token that was revoked is replaced. */}}
    - {name: data, mountPath: /data}
    {{- if .root.Values.databaseSecret }}
    - {name: database, mountPath: /run/database, readOnly: true}
    {{- end }}
    {{- end }}
{{- end }}

{{- define "nccl-triage.settings" -}}
{{- $namespace := .Release.Namespace }}
{{- $scheme := include "nccl-triage.scheme" . }}
{{- $ours := dict
  "url" (printf "%s://nccl-triage.%s.svc:8470" $scheme $namespace)
  "service" (dict "host" "0.0.0.0" "data_dir" "/data/service" "secret_file" "/run/secret/secret"
    "public_url" (printf "%s://localhost:8470" $scheme))
  "admin" (dict "token_file" "/run/tokens/admin")
  "controller" (dict "token_file" "/run/tokens/controller" "node_poll_s" 15)
  "node" (dict "token_file" "/tmp/node.token" "kernel_log" .Values.agent.kernelLog)
  "kubernetes" (dict "namespace" $namespace "tls_dir" "/run/tls" "kubelet_dir" "/host/kubelet"
    "operator_url" (printf "https://nccl-triage-operator.%s.svc" $namespace)) }}
{{- if not (hasPrefix "/dev/" .Values.agent.kernelLog) }}
{{- $_ := set $ours.node "kernel_log" (printf "/host/kernel/%s" (base .Values.agent.kernelLog)) }}
{{- end }}
{{- if .Values.service.tls }}
{{- $_ := set $ours "ca_file" "/run/service-tls/ca.crt" }}
{{- end }}
{{- if .Values.knownIssuesConfigMap }}
{{- $_ := set $ours "known_issues_dir" "/run/known-issues" }}
{{- end }}
{{- if .Values.databaseSecret }}
{{- $_ := set $ours.service "database_url_file" "/run/database/url" }}
{{- end }}
{{- if .Values.slackSecret }}
{{- $kind := ternary "webhook" "token" .Values.slackWebhook }}
{{- $_ := set $ours "slack" (dict (printf "%s_file" $kind) (printf "/run/slack/%s" $kind)) }}
{{- end }}
{{- if and .Values.slackSecret .Values.slackButtons }}
{{- $_ := set $ours.slack "app_token_file" "/run/slack/app-token" }}
{{- end }}
{{- if (.Values.burnIn | default dict).enabled }}
{{- $_ := set $ours.kubernetes "burn_in" true }}
{{- end }}
{{- toToml (mergeOverwrite $ours (deepCopy (.Values.settings | default dict))) }}
{{- end }}
