"""Make one pyslurm call, and print its result as JSON. pyslurm_backend.py runs this as a program.

Its arguments are the name of one of that backend's methods, and that method's arguments.
"""

import json
import sys

import pyslurm


def main(arguments: list[str]) -> None:
    listed = []
    match arguments:
        case ["nodes"]:
            listed = [[*_state(node), _gpus(node)] for node in pyslurm.Nodes.load().values()]
        # A controller of release 0.1 may still run, and names no method.
        case []:
            listed = [_state(node) for node in pyslurm.Nodes.load().values()]
        case ["set_state", host, state, reason] | [host, "DRAIN" | "UNDRAIN" as state, reason]:
            changes = {"state": state, "reason": reason} if reason else {"state": state}
            pyslurm.Node(host).modify(pyslurm.Node(**changes))
        case ["requeue_ended", job]:
            pyslurm.Job(int(job)).requeue(hold=True)
        case ["exclude", job, hosts]:
            pyslurm.Job(int(job)).modify(pyslurm.JobSubmitDescription(excluded_nodes=hosts))
        case ["release_job", job]:
            pyslurm.Job(int(job)).release()
        case ["cancel_job", job]:
            pyslurm.Job(int(job)).cancel()
        case _:
            sys.exit(f"no such call: {arguments}")
    print(json.dumps(listed))


def _state(node: pyslurm.Node) -> list[object]:
    return [node.name, node.state, node.reason or "", node.partitions or []]


def _gpus(node: pyslurm.Node) -> int:
    """Count the node's GPUs, whose keys are `gpu` or such as `gpu:h100`."""
    try:
        resources = node.configured_gres.items()
        return sum(int(count) for name, count in resources if name.partition(":")[0] == "gpu")
    except Exception:  # Nodes must be listed and drained, even if pyslurm cannot parse this.
        return 0


if __name__ == "__main__":
    main(sys.argv[1:])
