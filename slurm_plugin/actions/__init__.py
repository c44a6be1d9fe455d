"""What the controller does in Slurm beyond draining: it acts on jobs, and runs burn-ins."""
