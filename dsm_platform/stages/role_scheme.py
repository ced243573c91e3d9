"""The `role_scheme` artifact: the ledger's block grid and seed, which decide each sample's role."""

from typing import Any

from dsm_platform.catalog.summaries import ROLE_SCHEME, EmptySummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.selection import LEDGER_ARTIFACT_VERSION, find_active_scheme


def _get_config(resolver: Resolver) -> KeyedConfig[dict[str, Any]]:
    if not (scheme := find_active_scheme(resolver)):
        raise UnresolvedKeyError("the roles are yet to be drawn")
    return KeyedConfig(scheme["values"], scheme["values"])


def _build(context: BuildContext, values: dict[str, Any], writer: ArtifactWriter) -> EmptySummary:
    writer.write_json("scheme.json", values)
    return {}


STAGE = Stage(
    name=ROLE_SCHEME,
    description="The block grid and seed that decide roles.",
    version=LEDGER_ARTIFACT_VERSION,
    get_config=_get_config,
    build=_build,
    is_asset=False,
)
