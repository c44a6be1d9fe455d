"""The jobs that are watched. They know nothing of nccl-triage, and run on the CPU with Gloo."""
