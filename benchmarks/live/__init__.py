"""Real torch jobs under `nccl-triage run`: hangs, healthy pauses, and the cost of watching."""
