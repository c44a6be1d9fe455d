"""What the operator does beyond cordoning: it acts on jobs, and runs burn-ins."""
