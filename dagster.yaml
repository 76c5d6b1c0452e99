# Run history in HERY_HOME, or in PostgreSQL if HERY_DAGSTER_DATABASE_URL is set.
storage:
  custom:
    module: hery_pipelines.orchestration.instance
    class: History

# Dagster's run queue, with IMPORT_CONCURRENCY as the limit on each value of the tag hery/slot.
# Give further tag limits in this block's config: those under `concurrency` would replace it.
run_coordinator:
  module: hery_pipelines.orchestration.instance
  class: ImportQueue
  config:
    dequeue_interval_seconds: 1

# Runs start on this machine, or on Celery workers if HERY_BROKER_URL is set.
run_launcher:
  module: hery_pipelines.orchestration.launcher
  class: Launcher

# The sensors tick every few seconds, and most ticks find nothing.
retention:
  sensor:
    purge_after_days:
      skipped: 1

# Keeps each step's events, which the UI shows anyway, out of the terminal.
python_logs:
  python_log_level: INFO

nux:
  enabled: false

telemetry:
  enabled: false
