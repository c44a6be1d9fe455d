display_information:
  name: nccl-triage
  description: Says why a distributed job hung
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
  bot_user:
    display_name: nccl-triage
oauth_config:
  scopes:
    bot:
      - chat:write
      # These two only find owners by e-mail address. Drop them if slack.users lists member IDs.
      - users:read
      - users:read.email
# For buttons, also make an app-level token with the scope connections:write: slack.app_token_file.
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
