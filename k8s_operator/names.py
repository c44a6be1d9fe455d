"""The names of our labels, annotations and custom resources.

docs/kubernetes.md lists those that people use. Objects in a cluster carry them, so they are fixed.
"""

WATCH = "nccl-triage/watch"  # With "true" on a namespace, its jobs are watched.
JOB = "nccl-triage/job"  # Pods with the same value are one job.
SKIP = "nccl-triage/skip"  # With "true" on a pod, it is neither changed nor watched.
OWNER = "nccl-triage/owner"
ALLOW = "nccl-triage/allow"  # What we may do to a job that hangs, such as "requeue,cancel".
ACTION = "nccl-triage/action"  # On a Job or a JobSet: how far our action on an attempt has come.
BURN_IN = "nccl-triage/burn-in"  # The label of a burn-in's pod.
PARTITION = "nccl-triage/partition"
PHASE = "nccl-triage/phase"
JOB_GROUP = "nccl-triage/group"  # On a JobAttempt. It holds Pod.group.
# With "true" or "false", these annotations on a pod override what the webhook would choose.
OLD_TORCH = "nccl-triage/old-torch"
DUMP_PIPE = "nccl-triage/dump-pipe"
PATCH_SSHD = "nccl-triage/patch-sshd"
# These annotations on a pod stand for NCCL_TRIAGE_WATCH and NCCL_TRIAGE_WAIT_S in its containers.
WATCH_JOB = "nccl-triage/watch-job"  # Only "false" has an effect.
WATCH_WAIT_S = "nccl-triage/watch-wait-s"

GROUP = "nccl-triage.internal/v1"
# The volume that the webhook adds to a pod, in which its ranks write their dumps.
DUMP_VOLUME = "nccl-triage"
DUMP_MOUNT = "/var/run/nccl-triage"
# A second volume holds the pulses, so that none of their files is ever gathered as a dump.
PULSE_VOLUME = f"{DUMP_VOLUME}-pulse"
PULSE_MOUNT = f"{DUMP_MOUNT}-pulse"
SCHEDULER = "Kubernetes"  # The source of what the API server says, in a verdict's evidence.


def custom_resources(plural: str, namespace: str = "") -> str:
    """Return the API path of one of our kinds, in one namespace or in the whole cluster."""
    if namespace:
        return f"/apis/{GROUP}/namespaces/{namespace}/{plural}"
    return f"/apis/{GROUP}/{plural}"
