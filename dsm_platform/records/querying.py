"""Run SQL over the store's records with DuckDB. A query can read nothing else."""

from collections.abc import Callable

import duckdb
import polars as pl

from dsm_platform.errors import InputError
from dsm_platform.records.releases import (
    describe_release,
    list_all_releases,
    read_release_samples,
    read_release_scores,
)
from dsm_platform.store.artifacts import Store

SANDBOX_CONFIG = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "lock_configuration": True,
}
RELEASE_LABEL_SCHEMA = {"partition": pl.String, "release": pl.Int64, "state": pl.String}
ARTIFACTS_SCHEMA: dict[str, pl.DataType | type[pl.DataType]] = {
    "key": pl.String,
    "kind": pl.String,
    "created": pl.String,
    "seconds": pl.Float64,
    "bytes": pl.Int64,
    "user": pl.String,
    "device": pl.String,
    "stored": pl.Boolean,
    "inputs": pl.List(pl.String),
}


def execute_query(store: Store, sql: str) -> pl.DataFrame:
    """Return the result of `sql` over the tables in `TABLE_READERS`."""
    try:
        with duckdb.connect(config=dict(SANDBOX_CONFIG)) as connection:
            for name, read_table in TABLE_READERS.items():
                if name in sql.lower():  # reading a table is slow, so unused ones are skipped
                    connection.register(name, read_table(store))
            relation = connection.sql(sql)  # None for a statement without a result set
            return pl.DataFrame(None if relation is None else relation.to_arrow_table())
    except duckdb.Error as error:
        table_names = ", ".join(TABLE_READERS)
        raise InputError(f"{str(error).splitlines()[0]} The tables are {table_names}.") from None


def _read_artifacts_table(store: Store) -> pl.DataFrame:
    rows = [
        {
            "key": key,
            "kind": manifest.recipe.kind,
            "created": manifest.created,
            "seconds": manifest.seconds,
            "bytes": sum(file.bytes for file in manifest.files.values()),
            "user": manifest.user,
            "device": manifest.compute["device"],
            "stored": store.find_artifact(key) is not None,
            "inputs": list(manifest.recipe.inputs.values()),
        }
        for key in store.list_keys()
        if (manifest := store.find_manifest(key))
    ]
    return pl.DataFrame(rows, ARTIFACTS_SCHEMA)


def _read_releases_table(store: Store) -> pl.DataFrame:
    text_columns = dict.fromkeys(("time", "user", "key", "path", "held_for"), pl.String)
    rows = [describe_release(store, release) for release in list_all_releases(store)]
    return pl.DataFrame(rows, {**RELEASE_LABEL_SCHEMA, **text_columns, "samples": pl.Int64})


def _read_scores_table(store: Store) -> pl.DataFrame:
    rows = [
        release.label | {"scored": name, "metric": metric, "value": value}
        for release in list_all_releases(store)
        for name, scores in read_release_scores(store, release).items()
        for metric, value in scores.items()
    ]
    schema = {**RELEASE_LABEL_SCHEMA, "scored": pl.String, "metric": pl.String, "value": pl.Float64}
    return pl.DataFrame(rows, schema)


def _read_samples_table(store: Store) -> pl.DataFrame:
    tables = []
    for release in list_all_releases(store):
        label = pl.DataFrame(release.label, RELEASE_LABEL_SCHEMA)
        tables.append(label.join(read_release_samples(store, release), how="cross"))
    return pl.concat(tables or [pl.DataFrame(schema=RELEASE_LABEL_SCHEMA)])


TABLE_READERS: dict[str, Callable[[Store], pl.DataFrame]] = {
    "artifacts": _read_artifacts_table,
    "releases": _read_releases_table,
    "scores": _read_scores_table,
    "samples": _read_samples_table,
}
"""The reader of each SQL table, by the table's public name."""
