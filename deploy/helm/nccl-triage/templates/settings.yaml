apiVersion: v1
kind: ConfigMap
metadata:
  name: nccl-triage
data:
  config.toml: |
    {{- include "nccl-triage.settings" . | nindent 4 }}
{{- if not .Values.signingSecret }}
---
# It signs tokens and report links, so it is made once and outlives upgrades and uninstalls.
{{- $stored := lookup "v1" "Secret" .Release.Namespace "nccl-triage" }}
apiVersion: v1
kind: Secret
metadata:
  name: nccl-triage
  annotations: {helm.sh/resource-policy: keep}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 64 | b64enc) $stored }}
{{- end }}
