# Two replicas behind nginx, sharing a models volume and a PostgreSQL label store.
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
  PN_LABELS: postgresql://pn:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres/labels

x-replica: &replica
  build: { context: .., target: server }
  environment:
    <<: *store
    PN_INSECURE: "true"
  volumes: ["models:/data/models:ro"]
  read_only: true
  stop_grace_period: 20s
  restart: unless-stopped

services:
  server-1: *replica
  server-2: *replica

  nginx:
    image: docker.io/library/nginx:1.28
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:50051:50051"]
    depends_on: [server-1, server-2]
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
    volumes: ["models:/data/models", "../examples:/specs:ro"]
    # gpus: all

volumes:
  models:
  labels:
