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
