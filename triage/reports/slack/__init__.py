"""Word the Slack messages for job owners and admins. service/notify sends them."""
