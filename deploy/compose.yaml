# Two replicas behind nginx, sharing the models, the auction log and a PostgreSQL database.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)    # keep it: the database is created with it
#   docker compose -f deploy/compose.yaml up -d --build
#   docker compose -f deploy/compose.yaml run --rm trainer train /specs/feed.toml
#   pn-client mechanisms
#
# The replicas are --insecure on compose's private network, and nginx is published on loopback
# only. Add TLS and tokens (docs/operations.md) before publishing it further.
name: preferencenet

x-store: &store
  PN_LABELS: &database postgresql://pn:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres/labels
  PN_DELIVERY: *database

services:
  server:
    build: { context: .., target: server }
    deploy: { replicas: 2 }
    environment:
      <<: *store
      PN_INSECURE: "true"
      # nginx balances each call and finds new replicas, so nobody needs to reconnect.
      PN_MAX_CONNECTION_AGE_S: "0"
      PN_AUCTION_LOG: /data/auctions
    volumes: ["models:/data/models:ro", "auctions:/data/auctions"]
    read_only: true
    # A label import waits in a temporary file until it is whole.
    tmpfs: ["/tmp:mode=1777"]
    stop_grace_period: 20s
    restart: unless-stopped

  nginx:
    image: docker.io/library/nginx:1.28
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:50051:50051"]
    depends_on: [server]
    restart: unless-stopped

  postgres:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: pn
      POSTGRES_DB: labels
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["labels:/var/lib/postgresql/data"]
    restart: unless-stopped

  trainer:
    profiles: [tools]
    build: { context: .., target: trainer }
    environment: *store
    volumes: ["models:/data/models", "auctions:/data/auctions:ro", "../examples:/specs:ro"]
    # gpus: all

volumes:
  models:
  auctions:
  labels:
