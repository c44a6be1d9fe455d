"""`nccl-triage slurm inspect`: sample a job's ranks on all its nodes, with no service or agent.

The samples are taken in extra steps of the job, as its owner. So Slurm itself decides who may.
"""
