"""Immutable artifacts, the ledger and leases on any fsspec filesystem. No domain logic."""
