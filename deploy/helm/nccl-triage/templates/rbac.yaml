# By default nobody here may change a pod or a job, or read a Secret through the API.
# The service has no rights at all.
{{- $healing := get (.Values.settings | default dict) "healing" | default dict }}
{{- range list "operator" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nccl-triage-{{ . }}
{{- $name := printf "nccl-triage-%s" . }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nccl-triage-operator
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - apiGroups: [nccl-triage.internal]
    resources: [triagereports, quarantinednodes]
    verbs: [list, create, patch, delete]
  # For the owner's annotation.
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get]}
  {{- if include "nccl-triage.isOn" (get $healing "enabled") }}
  # To suspend and resume the jobs that allow it.
  - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nccl-triage-operator
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - apiGroups: [nccl-triage.internal]
    resources: [jobattempts]
    verbs: [list, watch, create, patch, delete]
  {{- if (.Values.burnIn | default dict).enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [nccl-triage-burn-in], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nccl-triage-agent
rules:
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nccl-triage-agent
rules:
  - {apiGroups: [nccl-triage.internal], resources: [jobattempts], verbs: [list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nccl-triage-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [nccl-triage.internal], resources: [triagereports], verbs: [get, list, watch]}
