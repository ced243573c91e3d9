name: dsm-platform

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${S3_KEY:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in infra/.env}

x-dsm: &dsm
  image: dsm-platform
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_EC2_METADATA_DISABLED: "true"
    DSM_STORE: s3://soil/store
    DSM_SCHEDULER: tcp://scheduler:8786
    PGHOST: postgres
    PGPORT: "5432"
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
  volumes:
    - ${REGIONS:?set it in infra/.env}:/workspace/regions:ro
    - logs:/workspace/dagster/storage
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

services:
  webserver:
    <<: *dsm
    command: dagster-webserver -m dsm_platform.defs.location --host 0.0.0.0 --port 3000
    ports: ["127.0.0.1:3000:3000"]

  viewer:
    <<: *dsm
    command: dsm view --host 0.0.0.0 --port 3001
    ports: ["127.0.0.1:3001:3001"]

  daemon:
    <<: *dsm
    command: dagster-daemon run -m dsm_platform.defs.location

  scheduler:
    <<: *dsm
    command: dask scheduler --no-dashboard

  worker:
    <<: *dsm
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 0 --no-dashboard
    deploy:
      replicas: ${WORKERS:-2}

  bucket:
    <<: *dsm
    restart: on-failure
    command: [python, -c, "import fsspec; fsspec.filesystem('s3').makedirs('soil', exist_ok=True)"]
    depends_on: [s3]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username dagster
      interval: 5s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -s3 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *keys
    volumes: ["objects:/data"]
    ports: ["127.0.0.1:8333:8333"]

volumes:
  logs:
  objects:
  postgres:
