# One gate, its database and a trace collector on one machine. docs/operations.md has the first steps.
name: finalgate

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: owner
      POSTGRES_PASSWORD: ${OWNER_PASSWORD:?choose a password of letters and digits}
      POSTGRES_DB: finalgate
      GATE_PASSWORD: ${GATE_PASSWORD:?choose a password of letters and digits}
    volumes:
      - database:/var/lib/postgresql
      - ./role.sql:/docker-entrypoint-initdb.d/role.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=owner, --dbname=finalgate]
      interval: 2s
      retries: 30
    restart: unless-stopped

  migrate:
    build: ../..
    image: finalgate
    command: [migrate, --grant, gate]
    environment:
      DATABASE_URL: postgres://owner:${OWNER_PASSWORD}@postgres/finalgate?sslmode=disable
    depends_on:
      postgres: { condition: service_healthy }

  gate:
    image: finalgate
    pull_policy: never
    environment:
      DATABASE_URL: postgres://gate:${GATE_PASSWORD}@postgres/finalgate?sslmode=disable
      FINALGATE_KEYS: ${FINALGATE_KEYS:?make one with `finalgate keys generate`}
      # No traffic leaves this machine: the network is Compose's own, and the ports are published on loopback.
      # To publish them further, drop this, and set FINALGATE_TLS_CERT and FINALGATE_TLS_KEY.
      FINALGATE_BEHIND_TLS_PROXY: "true"
      FINALGATE_PUBLIC_URL: http://127.0.0.1:7420
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]
    read_only: true
    cap_drop: [ALL]
    depends_on:
      migrate: { condition: service_completed_successfully }
    restart: unless-stopped

  collector:
    image: jaegertracing/all-in-one:1.76.0
    environment:
      COLLECTOR_OTLP_GRPC_HOST_PORT: 0.0.0.0:4317
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

volumes:
  database:
