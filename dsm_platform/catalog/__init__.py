"""Typed readers of stored artifacts, their summaries and the ledger's events. It builds nothing."""
