"""Make one pyslurm call, and print its result as JSON. pyslurm_backend.py runs this as a program.

Its arguments are the name of one of that backend's methods, and that method's arguments.
"""

import json
import sys

import pyslurm


def main(arguments: list[str]) -> None:
    listed = []
    match arguments:
        # A controller of release 0.1 may still run, and names no method.
        case ["nodes"] | []:
            nodes = pyslurm.Nodes.load().values()
            listed = [[n.name, n.state, n.reason or "", n.partitions or []] for n in nodes]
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


if __name__ == "__main__":
    main(sys.argv[1:])
