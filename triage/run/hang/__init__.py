"""Watch the job while it runs, and agree with the other nodes on one alarm."""
