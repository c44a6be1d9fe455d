image:
  name: ""  # required: what you built from deploy/Containerfile, with its tag
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any of docs/settings.md, as its tables: {policy: {mode: observe}, slack: {admin_channel: C012}}.
# With {healing: {enabled: true}}, the operator also gets the right to patch Jobs and JobSets.
settings: {}

# The names of Secrets that you have made in this namespace.
signingSecret: ""  # with the key `secret`, which signs tokens and links; without it, the chart makes one
slackSecret: ""  # with the key `token`; it is mounted at /run/slack
slackWebhook: false  # the Secret has the key `webhook` instead
slackButtons: false  # the Secret has the key `app-token` too
databaseSecret: ""  # with the key `url`: postgresql://...; without it, SQLite on the volume
knownIssuesConfigMap: ""  # likewise a ConfigMap, with a key for each of your own known issues

# For the operator, and with service.tls for the service. With neither of these ways, the chart makes
# certificates that last ten years. Argo CD needs one of them, and signingSecret.
certificate:
  certManager: false
  issuerRef: {}  # an issuer that fills in ca.crt: {kind: ClusterIssuer, name: ...}; without it, a new CA
  secret: ""  # or your own Secret, with the keys tls.crt, tls.key and ca.crt
  caBundle: ""  # and then the text of that ca.crt

service:
  replicas: 1  # more need databaseSecret, and a ReadWriteMany volume
  type: ClusterIP
  tls: false  # port 8470 speaks HTTPS, to agents, the operator and everyone else
  nodeSelector: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

volume:  # the raw dumps, and SQLite; it is kept when the chart is uninstalled
  size: 20Gi
  storageClassName: null
  accessMode: ReadWriteOnce

operator:
  replicas: 2
  nodeSelector: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

agent:
  nodeSelector: {}  # your GPU nodes, and any that run launchers
  tolerations:
    - operator: Exists  # every taint, ours included
  kubeletDir: /var/lib/kubelet
  kernelLog: /dev/kmsg  # reading the device needs a privileged pod; a file does not
  # Take the ranks' stacks when a job times out. This gives the agent hostPID and SYS_PTRACE, as
  # settings.watch_jobs does too.
  readStacks: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 2Gi}

burnIn:  # for `quarantine test`
  enabled: false  # the operator gets the right to create and delete pods in this namespace
  image: ""  # one with nccl-triage, and with dcgmi or all_reduce_perf; without it, image.name
  command: []  # in place of `nccl-triage burn-in --json`, with which it must end
  runtimeClassName: ""
  securityContext: {}  # in place of an unprivileged one
  resources: {}  # the node's nvidia.com/gpu are added

webhook:
  enabled: true

monitoring:
  serviceMonitor: false  # these two need the Prometheus Operator
  rules: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # for all three, such as {release: kube-prometheus-stack}
