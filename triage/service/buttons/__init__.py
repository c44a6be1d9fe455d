"""Take the clicks on a Slack message's buttons. socket_mode.py gets them, and clicks.py acts."""
