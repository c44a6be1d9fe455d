"""Build the JSON patch with which the webhook sets a pod up for Flight Recorder and the pulse.

A patch that does not apply, or that makes the pod invalid, fails the pod's creation whatever the
webhook's failure policy says. So lists are written whole, and a pod that already uses a name of
ours is left alone.
"""

from k8s_operator import names, sshd
from k8s_operator.kube.client import Json
from k8s_operator.operator import pod_modules
from k8s_operator.operator.pod_env import HOST_MOUNT, POD_UID, PYTHON_MOUNT, Choices, env_for
from k8s_operator.workloads import may_hold_several_worlds, member_of
from triage.settings.schema import Settings

_HOST_VOLUME = f"{names.DUMP_VOLUME}-host"
_PYTHON_VOLUME = f"{names.DUMP_VOLUME}-python"
# A pod's annotations may take 256 KiB in all. With more than this, the modules would not fit.
_MOST_OWN_ANNOTATION_BYTES = 200 << 10


def patch_for(pod: Json, settings: Settings, may_use_host: bool = False) -> list[Json]:
    """Return the patch, which is empty for a pod that is to be left alone.

    With `may_use_host`, dumps go to a folder on the node, which outlives the pod.
    """
    if not _can_be_patched(pod):
        return []
    spec = pod["spec"]
    annotations = pod["metadata"].get("annotations") or {}
    choices = _choices(pod, annotations, settings, may_use_host)
    patch = []
    if modules := {module.annotation: module.text for module in _modules(choices)}:
        patch.append(_set("/metadata/annotations", annotations | modules))
    patch.append(_set("/spec/volumes", _volumes(spec, choices, settings)))
    for index, container in enumerate(spec["containers"]):
        at = f"/spec/containers/{index}"
        patch.append(_set(f"{at}/env", env_for(container, choices)))
        patch.append(_set(f"{at}/volumeMounts", _mounts(container, choices)))
        if choices.patch_sshd and sshd.is_command_of(container):
            patch.append(_set(f"{at}/command", sshd.wrapped(container["command"])))
    return patch


def _choices(pod: Json, annotations: Json, settings: Settings, may_use_host: bool) -> Choices:
    def annotated(name: str, default: bool) -> bool:
        return {"true": True, "false": False}.get(annotations.get(name, ""), default)

    annotation_bytes = sum(len(f"{key}{text}".encode()) for key, text in annotations.items())
    modules_fit = annotation_bytes <= _MOST_OWN_ANNOTATION_BYTES
    return Choices(
        on_host=may_use_host,
        capture=settings.capture_stacks and modules_fit,
        pulse=settings.watch_jobs and modules_fit and annotated(names.WATCH_JOB, True),
        wait=annotations.get(names.WATCH_WAIT_S, ""),
        old_torch=annotated(names.OLD_TORCH, settings.old_torch),
        # Two ranks with one number race to make the same pipe, and torch aborts the loser.
        dump_pipe=annotated(names.DUMP_PIPE, not may_hold_several_worlds(pod)),
        patch_sshd=annotated(names.PATCH_SSHD, settings.kubernetes.patch_sshd),
    )


def _modules(choices: Choices) -> list[pod_modules.Module]:
    modules = []
    if choices.capture:
        modules += pod_modules.FOR_CAPTURE
    if choices.pulse:
        modules += pod_modules.FOR_PULSE
    return modules


def _set(path: str, value: object) -> Json:
    """Return a patch operation that sets a field, whether or not the pod has it."""
    return {"op": "add", "path": path, "value": value}


def _can_be_patched(pod: Json) -> bool:
    spec = pod["spec"]
    if member_of(pod) is None or spec.get("os", {}).get("name") == "windows":
        return False
    if any(volume["name"].startswith(names.DUMP_VOLUME) for volume in spec.get("volumes") or []):
        return False
    mounts = [m for container in spec["containers"] for m in container.get("volumeMounts") or []]
    return not any(_is_in_our_way(mount["mountPath"]) for mount in mounts)


def _is_in_our_way(mount_path: str) -> bool:
    """Return whether one of the pod's own mounts lies over ours, or where ours would go.

    Nothing can be mounted inside a read-only volume, so we stay out of all of the pod's volumes.
    """
    path = mount_path.rstrip("/").removeprefix("/var")  # /var/run is a link to /run.
    return path in ("", "/run") or path.startswith(names.DUMP_MOUNT.removeprefix("/var"))


def _volumes(spec: Json, choices: Choices, settings: Settings) -> list[Json]:
    volumes = [*(spec.get("volumes") or []), {"name": names.DUMP_VOLUME, "emptyDir": {}}]
    if choices.on_host:
        source = {"path": str(settings.kubernetes.pod_spool_dir), "type": "DirectoryOrCreate"}
        volumes.append({"name": _HOST_VOLUME, "hostPath": source})
    if choices.pulse:
        volumes.append({"name": names.PULSE_VOLUME, "emptyDir": {}})
    if modules := _modules(choices):
        items = [
            {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
            for annotation, _, paths in modules
            for path in paths
        ]
        volumes.append({"name": _PYTHON_VOLUME, "downwardAPI": {"items": items}})
    return volumes


def _mounts(container: Json, choices: Choices) -> list[Json]:
    mounts = list(container.get("volumeMounts") or [])
    mounts.append({"name": names.DUMP_VOLUME, "mountPath": names.DUMP_MOUNT})
    if choices.on_host:
        own_folder = f"$({POD_UID})"
        mounts.append({"name": _HOST_VOLUME, "mountPath": HOST_MOUNT, "subPathExpr": own_folder})
    if choices.pulse:
        mounts.append({"name": names.PULSE_VOLUME, "mountPath": names.PULSE_MOUNT})
    if _modules(choices):
        mounts.append({"name": _PYTHON_VOLUME, "mountPath": PYTHON_MOUNT, "readOnly": True})
    return mounts
