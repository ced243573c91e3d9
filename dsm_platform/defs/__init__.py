"""The Dagster definitions. An asset materializes one stage and describes the resulting artifact."""
