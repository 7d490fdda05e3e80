# docker compose -f deploy/compose.yaml up
# For trying freshq out: it has no authentication, so its port is open to this machine alone.
services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: freshq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-freshq}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, freshq]
      interval: 2s
      retries: 30
  freshq:
    build:
      context: ..
      args: { BUILD: plain }
    environment:
      FRESHQ_DATABASE_URL: postgres://freshq:${POSTGRES_PASSWORD:-freshq}@postgres/freshq
      FRESHQ_ALLOW_UNAUTHENTICATED: "true"
      # The name that other containers use. Any other is refused, which keeps foreign web pages out.
      FRESHQ_ALLOWED_HOSTS: freshq
    ports: ["127.0.0.1:6632:6632"]
    depends_on:
      postgres: { condition: service_healthy }
    stop_grace_period: 30s
    restart: unless-stopped
volumes:
  postgres:
