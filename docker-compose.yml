# A team's server with one CPU worker. docs/operation.md says how to start it.
name: quantbench

x-quantbench: &quantbench
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
  environment: &settings
    QUANTBENCH_DATABASE_URL: postgresql://quantbench:${POSTGRES_PASSWORD:?Set it in .env}@${SERVER:-postgres}:5432/quantbench
    QUANTBENCH_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@${SERVER:-redis}:6379/0
    QUANTBENCH_STORE_URL: s3://quantbench
    AWS_ENDPOINT_URL: http://${SERVER:-store}:8333
    AWS_ACCESS_KEY_ID: quantbench
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Set it in .env}
    QUANTBENCH_LOGIN: required
    QUANTBENCH_LOG_FORMAT: json
    HF_TOKEN: ${HF_TOKEN:-}
    QUANTBENCH_PUBLIC_URL: ${PUBLIC_URL:-}
    QUANTBENCH_SMTP_URL: ${SMTP_URL:-}
    QUANTBENCH_MAIL_FROM: ${MAIL_FROM:-}
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}

x-worker: &worker
  <<: *quantbench
  shm_size: 2gb
  stop_grace_period: 30s
  volumes: ["worker:/data", "${LOCK_DIR:-locks}:/locks"]
  healthcheck:
    test: [CMD, quantbench, worker, --check]
    interval: 5m  # seldom, since it takes a second of the processor that is being measured
    timeout: 30s
    start_period: 2m
    start_interval: 10s

x-often: &often {interval: 10s, timeout: 5s, retries: 6, start_period: 1m, start_interval: 1s}

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    command: [postgres, -c, max_connections=400]
    environment:
      POSTGRES_USER: quantbench
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["${FLEET_ADDRESS:-127.0.0.1}:5432:5432"]
    healthcheck:
      <<: *often
      test: [CMD, pg_isready, --host=127.0.0.1, --username=quantbench]

  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    # It saves nothing: lost messages are sent again.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    ports: ["${FLEET_ADDRESS:-127.0.0.1}:6379:6379"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, ping]

  store:
    image: chrislusf/seaweedfs:4.18
    user: "1000"
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 port asks for a key, so the others stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.iam=false
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: quantbench
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Set it in .env}
    volumes: ["store:/data"]
    ports: ["${FLEET_ADDRESS:-127.0.0.1}:8333:8333"]
    healthcheck:
      <<: *often
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]

  migrate:
    <<: *quantbench
    restart: "no"
    command: [quantbench, migrate]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      store: {condition: service_healthy}

  api:
    <<: *quantbench
    command: [quantbench, serve, --host=0.0.0.0, --port=8000, --workers=0]
    volumes: ["api:/data", "${LOCK_DIR:-locks}:/locks"]
    ports: ["${WEB_ADDRESS:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *often
      test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  worker:
    <<: *worker
    command: [quantbench, worker]

  worker-nvidia:
    <<: *worker
    profiles: [nvidia]
    build:
      context: .
      args: {EXTRAS: "cuda,diffusers,finetune,hub,postgres,redis,s3,sound,tables,tensorrt,tvm-cuda"}
    command: [quantbench, worker, --device=all]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  worker-amd:
    <<: *worker
    profiles: [amd]
    build:
      context: .
      args:
        BASE: ${ROCM_IMAGE:-rocm/pytorch:rocm7.2.4_ubuntu24.04_py3.12_pytorch_release_2.10.0}
        REQUIREMENTS: migraphx.txt
    command: [quantbench, worker, --device=all]
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GROUP:-render}"]

  worker-gaudi:
    <<: *worker
    profiles: [gaudi]
    build:
      context: .
      args:
        BASE: ${GAUDI_IMAGE:-vault.habana.ai/gaudi-docker/1.24.0/ubuntu24.04/habanalabs/pytorch-installer-2.10.0:latest}
        REQUIREMENTS: gaudi.txt
    command: [quantbench, worker, --device=all]
    runtime: habana
    environment:
      <<: *settings
      HABANA_VISIBLE_DEVICES: all
      # Intel's image is made for root. Its libraries abort if they cannot write their logs, and
      # optimum-habana fails to import while /root is on the path.
      HABANA_LOGS: /data/habana_logs
      PYTHONPATH: /usr/lib/habanalabs/
    cap_add: [SYS_NICE]
    ipc: host

volumes:
  api:
  locks:
  postgres:
  store:
  worker:
