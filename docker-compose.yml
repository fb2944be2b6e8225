# The rig's one topology. `make rig-up` and the checks read this file; Compose starts it as it is:
#
#   make rig-images && docker compose up -d
#
# The secrets under docker/secrets are public and fit for this rig only.
version: "2.4"

# Nothing leaves the internal network, not even the look-up of a stopped service.
x-sealed: &sealed
  networks: [plant]
  dns: [127.0.0.1]
  dns_search: [.]

x-node: &node
  <<: *sealed
  image: localdb-node:rig
  command: [localdb-node, --config, /etc/localdb/node.yaml, run]
  depends_on: [gateway, sql, historian]
  # Read by libfaketime, which is present only once a clock has been skewed.
  environment:
    FAKETIME_DONT_FAKE_MONOTONIC: "1"
    FAKETIME_CACHE_DURATION: "1"
    NO_FAKE_STAT: "1"

services:
  site-a-1:
    <<: *node
    volumes:
      - site-a-1:/data
      - ./docker/nodes/site-a-1.yaml:/etc/localdb/node.yaml:ro
      - ./docker/secrets:/run/secrets:ro

  site-a-2:
    <<: *node
    volumes:
      - site-a-2:/data
      - ./docker/nodes/site-a-2.yaml:/etc/localdb/node.yaml:ro
      - ./docker/secrets:/run/secrets:ro

  site-b-1:
    <<: *node
    volumes:
      - site-b-1:/data
      - ./docker/nodes/site-b-1.yaml:/etc/localdb/node.yaml:ro
      - ./docker/secrets:/run/secrets:ro

  site-b-2:
    <<: *node
    volumes:
      - site-b-2:/data
      - ./docker/nodes/site-b-2.yaml:/etc/localdb/node.yaml:ro
      - ./docker/secrets:/run/secrets:ro

  sql:
    <<: *sealed
    image: localdb-sql:rig

  historian:
    <<: *sealed
    image: localdb-rig:rig
    command: [localdb-rig, serve, historian, --port=5000, --control-port=5001]

  # Raises and clears alarms, so that there is something to look at. The checks send their own.
  alarms:
    <<: *sealed
    image: localdb-rig:rig
    command: [localdb-rig, serve, alarms, "http://site-a-1:9000", "http://site-a-2:9000"]
    depends_on: [site-a-1, site-a-2]

  # Probes from inside the network, and works on the volumes of stopped nodes.
  curl:
    <<: *sealed
    image: localdb-base:rig
    command: [sleep, infinity]
    init: true
    volumes:
      - site-a-1:/volumes/site-a-1
      - site-a-2:/volumes/site-a-2
      - site-b-1:/volumes/site-b-1
      - site-b-2:/volumes/site-b-2

  # Carries every link, so that faults can act on it. A route is PORT:FROM:TO:TARGET_PORT.
  gateway:
    <<: *sealed
    image: localdb-rig:rig
    networks: [edge, plant]
    command:
      - localdb-rig
      - serve
      - gateway
      - --control-port=8000
      - 8001:host:site-a-1:9000
      - 8002:host:site-a-2:9000
      - 8003:host:site-b-1:9000
      - 8004:host:site-b-2:9000
      - 8005:host:sql:5432
      - 8006:host:historian:5001
      - 8101:site-a-1:site-a-2:8083
      - 8102:site-a-2:site-a-1:8083
      - 8201:site-a-1:sql:5432
      - 8202:site-a-2:sql:5432
      - 8203:site-b-1:sql:5432
      - 8204:site-b-2:sql:5432
      - 8301:site-a-1:historian:5000
      - 8302:site-a-2:historian:5000
      - 8303:site-b-1:historian:5000
      - 8304:site-b-2:historian:5000
    ports:
      - 127.0.0.1:19000:8000
      - 127.0.0.1:19001:8001
      - 127.0.0.1:19002:8002
      - 127.0.0.1:19003:8003
      - 127.0.0.1:19004:8004
      - 127.0.0.1:19005:8005
      - 127.0.0.1:19006:8006

networks:
  plant:
    internal: true
  # Docker publishes no port from an internal network, so the gateway is on this one too.
  edge: {}

volumes:
  site-a-1: {}
  site-a-2: {}
  site-b-1: {}
  site-b-2: {}
