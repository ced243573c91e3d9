telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  # One run already uses every core, and one step at a time fills the GPU.
  runs:
    max_concurrent_runs: 1
  pools:
    default_limit: 1
    granularity: op
storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2
      username: dagster
      db_name: dagster
      password:
        env: POSTGRES_PASSWORD
      hostname:
        env: PGHOST
      port:
        env: PGPORT
