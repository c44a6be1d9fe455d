{{- $device := hasPrefix "/dev/" .Values.agent.kernelLog }}
{{- $watches := include "nccl-triage.isOn" (get (.Values.settings | default dict) "watch_jobs") }}
{{- $readsProcesses := or $watches .Values.agent.readStacks }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nccl-triage-agent
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 34%}
  selector:
    matchLabels: {{- include "nccl-triage.labels" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nccl-triage.labels" "agent" | nindent 8 }}
      annotations:
        nccl-triage/settings: {{ include "nccl-triage.settings" . | sha256sum | quote }}
    spec:
      {{- include "nccl-triage.pod" . | nindent 6 }}
      serviceAccountName: nccl-triage-agent
      {{- if $readsProcesses }}
      hostPID: true
      {{- end }}
      nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") (.Values.agent.nodeSelector | default dict)) }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          {{- include "nccl-triage.image" . | nindent 10 }}
          args: [k8s, agent, $(NODE)]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if $device }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            # To read any user's dumps, and to parse them as nobody.
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID{{ if $readsProcesses }}, SYS_PTRACE{{ end }}]}
            {{- if $readsProcesses }}
            # The runtime's default profile forbids reading a privileged pod's processes.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- end }}
          livenessProbe:
            exec: {command: [sh, -c, "find /tmp/alive -mmin -2 | grep -q ."]}
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            exec: {command: [test, -e, /tmp/node.token]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/nccl-triage, readOnly: true}
            - {name: ca, mountPath: /run/tls, readOnly: true}
            {{- include "nccl-triage.serviceCaMount" . | nindent 12 }}
            - {name: identity, mountPath: /var/run/secrets/nccl-triage, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/nccl-triage}
            # Writable for hard links in /var/log/nccl-triage, which keep a deleted pod's log.
            - {name: logs, mountPath: /var/log}
            {{- /* A watcher asks a rank for its dump by making a file in the pod's pulse volume. */}}
            - {name: pods, mountPath: /host/kubelet/pods, readOnly: {{ not $watches }}}
            {{- if not $device }}
            - {name: kernel, mountPath: /host/kernel, readOnly: true}
            {{- end }}
            {{- if .Values.knownIssuesConfigMap }}
            - {name: issues, mountPath: /run/known-issues, readOnly: true}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: nccl-triage}}
        - {name: ca, secret: {secretName: {{ include "nccl-triage.operatorTlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- include "nccl-triage.serviceCaVolume" . | nindent 8 }}
        - name: identity
          projected:
            sources: [{serviceAccountToken: {audience: nccl-triage, path: token}}]
        - {name: tmp, emptyDir: {medium: Memory}}
        - {name: state, hostPath: {path: /var/lib/nccl-triage, type: DirectoryOrCreate}}
        - {name: logs, hostPath: {path: /var/log}}
        - {name: pods, hostPath: {path: {{ printf "%s/pods" .Values.agent.kubeletDir | quote }}}}
        {{- if not $device }}
        - {name: kernel, hostPath: {path: {{ dir .Values.agent.kernelLog | quote }}}}
        {{- end }}
        {{- with .Values.knownIssuesConfigMap }}
        - {name: issues, configMap: {name: {{ quote . }}}}
        {{- end }}
