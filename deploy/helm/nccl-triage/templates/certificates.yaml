{{- $certificate := .Values.certificate | default dict }}
{{- $operator := printf "nccl-triage-operator.%s.svc" .Release.Namespace }}
{{- $service := printf "nccl-triage.%s.svc" .Release.Namespace }}
{{- $caBundle := "" }}

{{- if and $certificate.certManager $certificate.secret }}
{{- fail "set either certificate.certManager or certificate.secret" }}
{{- else if and $certificate.issuerRef (not $certificate.certManager) }}
{{- fail "certificate.issuerRef needs certificate.certManager" }}
{{- else if and $certificate.caBundle (not $certificate.secret) }}
{{- fail "certificate.caBundle needs certificate.secret" }}
{{- end }}

{{- if $certificate.secret }}
{{- if has $certificate.secret (list "nccl-triage-tls" "nccl-triage-service-tls") }}
{{- fail "give certificate.secret another name: Helm deletes the chart's own Secret of this name" }}
{{- end }}
{{- if and .Values.webhook.enabled (not $certificate.caBundle) }}
{{- fail "certificate.secret needs certificate.caBundle: the text of its ca.crt, for the webhook" }}
{{- end }}
{{- $caBundle = b64enc ($certificate.caBundle | default "") }}

{{- else if $certificate.certManager }}
{{- if not $certificate.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nccl-triage-self-signed
spec:
  selfSigned: {}
---
# This outlasts the certificates that it signs, so a renewal changes nothing for those who trust it.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nccl-triage-ca
spec:
  isCA: true
  commonName: nccl-triage
  duration: 87600h0m0s
  privateKey: {rotationPolicy: Never}
  secretName: nccl-triage-ca
  issuerRef: {kind: Issuer, name: nccl-triage-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nccl-triage
spec:
  ca: {secretName: nccl-triage-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nccl-triage
spec:
  dnsNames: [{{ $operator }}, {{ $service }}]
  secretName: {{ include "nccl-triage.operatorTlsSecret" . }}
  issuerRef: {{ toJson ($certificate.issuerRef | default (dict "kind" "Issuer" "name" "nccl-triage")) }}

{{- else }}
{{- /* The chart makes each certificate once. It keeps no CA's key, so each has a CA of its own. */}}
{{- $hosts := dict "nccl-triage-tls" $operator }}
{{- if .Values.service.tls }}
{{- $_ := set $hosts "nccl-triage-service-tls" $service }}
{{- end }}
{{- range $name, $host := $hosts }}
{{- $data := dig "data" dict (lookup "v1" "Secret" $.Release.Namespace $name) }}
{{- if not $data }}
{{- $ca := genCA "nccl-triage" 3650 }}
{{- $own := genSignedCert $host nil (list $host "localhost") 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- if eq $host $operator }}
{{- $caBundle = get $data "ca.crt" }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
{{- end }}

{{- /* The webhook is in this file because a CA that was just made is known nowhere else. */}}
{{- if .Values.webhook.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nccl-triage
  {{- if $certificate.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/nccl-triage
  {{- end }}
webhooks:
  - name: pods.nccl-triage.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
      service: {namespace: {{ .Release.Namespace }}, name: nccl-triage-operator, path: /mutate}
    namespaceSelector:
      matchLabels: {nccl-triage/watch: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}
