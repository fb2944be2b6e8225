# Half of the replicated pair. Every address is a route of the gateway: see docker-compose.yml.
node:
  name: site-a-1
  cluster_id: site-a
secrets_dir: /run/secrets
http:
  listen: 0.0.0.0:9000
  token: ${secret:api-token}
local_db:
  path: /data/localdb.db
  sync_listen_port: 8083
  peer_address: gateway:8101
  api_key: ${secret:sync-key}
  max_batch_size: 16
central:
  url: ${secret:site-a-1-central-url}
  artifact_path: /run/artifact
redundancy:
  preferred: true
alarm_historian:
  enabled: true
  endpoint: http://gateway:8301
  api_key: ${secret:historian-key}
