# Needs a .env (see .env.example) and a seawall.toml, which may be empty. docs/how-to/deployment.md has the steps.
name: seawall

x-environment: &environment
  SECRET_KEY: ${SECRET_KEY:?set it in .env}
  DATABASE_URL: postgres://seawall:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/seawall
  REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  SEAWALL_CONFIG: /site/seawall.toml
  SEAWALL_DRAIN_DELAY: "5"
  SEAWALL_FLOWER_URL: http://127.0.0.1:${FLOWER_PORT:-5555}
  SEAWALL_HTTPS: ${SEAWALL_HTTPS:-true}

x-seawall: &seawall
  build: .
  init: true
  restart: unless-stopped
  env_file: .env
  environment: *environment
  volumes:
    - type: bind
      source: ./seawall.toml
      target: /site/seawall.toml
      read_only: true
      bind:
        create_host_path: false # Or a missing file would become a folder.
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy
  # Longer than server.shutdown_timeout, which is 20 s unless seawall.toml changes it.
  stop_grace_period: 30s

x-probe: &probe
  interval: 30s
  timeout: 15s
  retries: 3
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    # Each request thread of each web process keeps a connection.
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: seawall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=seawall]
      interval: 5s
      timeout: 5s
      retries: 12
    stop_grace_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    user: redis
    # The configuration goes through standard input to keep the password out of the process list.
    # Nothing is saved: the database is the truth. Celery's queues have no expiry, so they are never evicted.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        save ""
        maxmemory 256mb
        maxmemory-policy volatile-lru
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      timeout: 5s
      retries: 12
    stop_grace_period: 10s

  migrate:
    <<: *seawall
    command: [seawall, migrate, --no-input]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *seawall
    ports:
      - ${WEB_ADDRESS:-127.0.0.1:8000}:8000
    healthcheck:
      <<: *probe
      test: [CMD, seawall, health, --url, "http://127.0.0.1:8000"]

  worker:
    <<: *seawall
    command: [celery, -A, project, worker, --loglevel=INFO, --concurrency=8, --task-events]
    healthcheck:
      <<: *probe
      test: [CMD, seawall, health, --process, worker]

  beat:
    <<: *seawall
    command: [celery, -A, project, beat, --loglevel=INFO]
    healthcheck:
      <<: *probe
      test: [CMD, seawall, health, --process, beat]

  flower:
    <<: *seawall
    command: [celery, -A, project, flower, --address=0.0.0.0, --port=5555]
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:${FLOWER_PORT:-5555}:5555
    healthcheck:
      <<: *probe
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:5555/healthcheck", timeout=5)

volumes:
  postgres:
  redis:
