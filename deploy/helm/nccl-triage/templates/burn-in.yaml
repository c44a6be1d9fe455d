{{- with .Values.burnIn }}
{{- if .enabled }}
# The operator makes a pod of this for each burn-in, and adds the node and its GPUs.
apiVersion: v1
kind: PodTemplate
metadata:
  name: nccl-triage-burn-in
template:
  spec:
    {{- include "nccl-triage.pod" $ | nindent 4 }}
    automountServiceAccountToken: false
    restartPolicy: Never
    terminationGracePeriodSeconds: 10
    tolerations: [{operator: Exists}]
    {{- with .runtimeClassName }}
    runtimeClassName: {{ quote . }}
    {{- end }}
    containers:
      - name: burn-in
        image: {{ .image | default $.Values.image.name | quote }}
        imagePullPolicy: {{ $.Values.image.pullPolicy }}
        command: {{ .command | default (list "nccl-triage" "burn-in" "--json") | toJson }}
        {{- if .securityContext }}
        securityContext: {{ toJson .securityContext }}
        {{- else }}
        {{- include "nccl-triage.unprivileged" $ | nindent 8 }}
        {{- end }}
        resources: {{ .resources | default dict | toJson }}
        volumeMounts:
          - {name: settings, mountPath: /etc/nccl-triage, readOnly: true}
          - {name: tmp, mountPath: /tmp}
          - {name: shm, mountPath: /dev/shm}
    volumes:
      - {name: settings, configMap: {name: nccl-triage}}
      - {name: tmp, emptyDir: {}}
      - {name: shm, emptyDir: {medium: Memory}}
{{- end }}
{{- end }}
