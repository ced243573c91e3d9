"""Data management over a store: releases, lineage, audit, SQL, export and garbage collection."""
