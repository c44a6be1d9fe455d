"""The node agent, which watches a node whether or not a job runs on it. Start at main.py."""
