# One half of a replicated pair; pair-2.yaml is the other. They differ in name, peer_address and preferred.
node:
  name: plant-1
  cluster_id: plant
secrets_dir: secrets # beside this file
local_db:
  path: /var/lib/localdb/localdb.db
  sync_listen_port: 8083
  peer_address: plant-2.example:8083
  api_key: ${secret:sync-key} # from `localdb-node keygen`, and the same on both nodes
central:
  url: ${secret:central-url} # postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full
  artifact_path: /srv/localdb/artifact
  # apply_command: [systemctl, reload, opcua.service] # needs packaging/systemd/50-localdb.rules
redundancy:
  preferred: true
alarm_historian:
  enabled: true
  endpoint: https://historian.example:5000
  api_key: ${secret:historian-key}
