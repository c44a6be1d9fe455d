"""What a scheduler may do beyond draining a host: act on a job, and run a burn-in."""
