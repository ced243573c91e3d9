"""Sample roles, fold designs and accuracy metrics. Roles depend on locations only."""
