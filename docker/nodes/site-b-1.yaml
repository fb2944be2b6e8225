# Half of a pair that does not replicate. Every address is a route of the gateway: see docker-compose.yml.
node:
  name: site-b-1
  cluster_id: site-b
secrets_dir: /run/secrets
http:
  listen: 0.0.0.0:9000
  token: ${secret:api-token}
local_db:
  path: /data/localdb.db
central:
  url: ${secret:site-b-1-central-url}
  artifact_path: /run/artifact
alarm_historian:
  enabled: true
  endpoint: http://gateway:8303
  api_key: ${secret:historian-key}
