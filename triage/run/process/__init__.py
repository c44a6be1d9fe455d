"""Run the job as a shell would: with its environment, its output, its signals and its end."""
