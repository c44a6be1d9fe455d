"""The identity with which a node reads a job's files and processes."""

import os
import pwd

from triage.node.job_folder import JobIdentity
from triage.util.sandbox import User


def user_of(job: JobIdentity) -> User:
    try:
        groups = os.getgrouplist(pwd.getpwuid(job.uid).pw_name, job.gid)
    except KeyError:
        groups = [job.gid]
    return User(job.uid, job.gid, tuple(groups))
