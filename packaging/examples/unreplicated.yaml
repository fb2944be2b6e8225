# A node that does not replicate: it opens no sync port and dials no peer.
node:
  name: plant-1
  cluster_id: plant
secrets_dir: secrets # beside this file
local_db:
  path: /var/lib/localdb/localdb.db
central:
  url: ${secret:central-url} # postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full
  artifact_path: /srv/localdb/artifact
  # apply_command: [systemctl, reload, opcua.service] # needs packaging/systemd/50-localdb.rules
alarm_historian:
  enabled: true
  endpoint: https://historian.example:5000
  api_key: ${secret:historian-key}
