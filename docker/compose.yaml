# Write a .env as docs/guides/deployment.md describes, and run this from the repository's root:
#   docker compose --env-file .env -f docker/compose.yaml up --build
name: workup

x-redis-url: &redis-url
  REDIS_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env, to letters and digits}@redis:6379/0

x-postgres-password: &postgres-password
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-${REDIS_PASSWORD}}

x-storage: &storage
  WORKUP_DATABASE_URL: postgresql://workup:${POSTGRES_PASSWORD:-${REDIS_PASSWORD}}@postgres/workup
  WORKUP_TEXT_KEY_FILE: /keys/text.key

# A health check that fetches a URL. It bypasses any proxy, since a proxy cannot reach the container's loopback.
x-probe: &probe import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])

x-workup: &workup
  restart: unless-stopped
  init: true
  depends_on:
    redis:
      condition: service_healthy

services:
  # Checks .env for values that compose would misread. It runs once, before the other services.
  check-env:
    image: redis:8
    entrypoint: [sh, /check-env.sh, /env]
    environment: *postgres-password
    network_mode: none
    volumes: ["./check-env.sh:/check-env.sh:ro", "../.env:/env:ro"]

  redis:
    image: redis:8
    restart: unless-stopped
    depends_on:
      check-env:
        condition: service_completed_successfully
    # The append-only file lets users' own Celery tasks and chords survive a restart. An upgrade also imports an
    # earlier version's jobs from it.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}", --save, "", --appendonly, "yes", --appendfsync, everysec, --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      # Redis answers LOADING until it has read the whole append-only file.
      start_period: 30m

  postgres:
    image: postgres:17
    restart: unless-stopped
    depends_on:
      check-env:
        condition: service_completed_successfully
    # A recycled write-ahead log file would keep the data keys of erased jobs.
    command: [postgres, -c, wal_recycle=off]
    # PostgreSQL sets its password only at its first start.
    environment:
      <<: *postgres-password
      POSTGRES_USER: workup
      POSTGRES_DB: workup
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256mb
    stop_grace_period: 1m
    healthcheck:
      # Check over TCP, since the temporary server that initialises a new volume also answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, workup]
      interval: 5s
      start_period: 30m

  api:
    <<: *workup
    depends_on:
      redis:
        condition: service_healthy
      postgres:
        condition: service_healthy
    build: { context: .., dockerfile: docker/api.Dockerfile }
    env_file: ../.env
    environment:
      <<: [*redis-url, *storage]
    ports: ["127.0.0.1:8000:8000"]
    volumes: [api:/data, keys:/keys, backups:/backups, "../config:/home/workup/config:ro"]
    healthcheck:
      test: [CMD, python, -c, *probe, "http://127.0.0.1:8000/health"]
      interval: 10s
      # The first start after an upgrade may import every stored job.
      start_period: 12h

  worker:
    <<: *workup
    depends_on:
      redis:
        condition: service_healthy
      postgres:
        condition: service_healthy
      # The API generates the text key, and imports an earlier version's data.
      api:
        condition: service_healthy
      vllm:
        condition: service_healthy
        required: false
    build:
      context: ..
      dockerfile: docker/worker.Dockerfile
      args:
        WORKUP_CUDA: ${WORKUP_CUDA:-}
    env_file: ../.env
    environment:
      <<: [*redis-url, *storage]
      WORKUP_DEVICE: ${WORKUP_DEVICE:-cuda}
    volumes: [cache:/cache, "keys:/keys:ro", "../config:/home/workup/config:ro"]
    stop_grace_period: 30s
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    healthcheck:
      test: [CMD, workup, worker, --check]
      interval: 15s
      # The first start downloads and quantises the model.
      start_period: 30m

  # To use this, give --profile vllm and set WORKUP_VLLM_URL=http://vllm:8000 in .env. See docs/guides/vllm.md.
  vllm:
    profiles: [vllm]
    image: vllm/vllm-openai:v0.30.0
    restart: unless-stopped
    depends_on:
      check-env:
        condition: service_completed_successfully
    entrypoint: [sh, /serve-vllm.sh]
    command: >-
      --tensor-parallel-size ${TENSOR_PARALLEL_SIZE:-1}
      --structured-outputs-config.backend guidance --tokenizer-mode hf --generation-config vllm ${VLLM_OPTIONS:-}
    environment:
      BASE_MODEL_ID: ${BASE_MODEL_ID:-}
      HF_TOKEN: ${HF_TOKEN:-}
      VLLM_API_KEY: ${WORKUP_VLLM_API_KEY:-}
      VLLM_NO_USAGE_STATS: "1"
    # This is the worker's folder too, so that a path under config/ names the same files in both.
    working_dir: /home/workup
    volumes: ["vllm:/root/.cache", "./serve-vllm.sh:/serve-vllm.sh:ro", "../config:/home/workup/config:ro"]
    # vLLM's processes, one for each GPU, exchange tensors through shared memory.
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    healthcheck:
      test: [CMD, python3, -c, *probe, "http://127.0.0.1:8000/health"]
      interval: 10s
      # The first start downloads the model.
      start_period: 12h

  flower:
    <<: *workup
    build: { context: .., dockerfile: docker/api.Dockerfile }
    command: [workup, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *redis-url
      WORKUP_FLOWER_AUTH: ${WORKUP_FLOWER_AUTH:?Set WORKUP_FLOWER_AUTH in .env, to user:password}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, *probe, "http://127.0.0.1:5555/healthcheck"]
      interval: 10s

volumes:
  redis:
  postgres:
  # The API's data folder: the ledger key, the signed heads, erasures.log and revocations.log.
  api:
  # The text key. No backup holds it, so keep a separate copy.
  keys:
  # For `docker compose exec api workup backup /backups/FILE`.
  backups:
  cache:
  vllm:
