"""The `tuned_configs` asset: the search. A frozen selection keeps the search that proposed it."""

from dsm_platform.catalog.summaries import FOLD_PLAN, TUNED_CONFIGS, SearchSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.region.loading import Partition
from dsm_platform.stages.tuned_configs.config import SearchConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.selection import (
    authorize_search,
    find_active_freeze,
    find_active_scheme,
    get_search_settings,
)


def _get_config(resolver: Resolver) -> KeyedConfig[SearchConfig]:
    config = SearchConfig(
        resolver.partition.model.model_copy(update={"seeds": None}),
        resolver.sources.catalogue,
        resolver.sources.archive,
        resolver.settings.is_mapped,
    )
    return KeyedConfig(config, get_search_settings(resolver).settings)


def _get_frozen_search_key(resolver: Resolver) -> str | None:
    freeze = find_active_freeze(resolver)
    return freeze["search"] if freeze else None


def _validate(run: Run) -> None:
    if find_active_scheme(run.resolver) and find_active_freeze(run.resolver):
        return
    from dsm_platform.tasks.fold_planning import preview_plan
    from dsm_platform.tasks.problems import describe_problem
    from dsm_platform.tuning.proposals import expand_family_sets, make_initial_config

    problem = describe_problem(run.get_context(TUNED_CONFIGS), *preview_plan(run))
    for family, fixed_values in expand_family_sets(run.partition.model.families, problem).items():
        make_initial_config(family, fixed_values, problem)
    authorize_search(run.resolver, run.resolver.ledger_view)


def _record_reopening(run: Run) -> None:
    if not find_active_freeze(run.resolver):
        run.record(lambda view: authorize_search(run.resolver, view))


def _build(context: BuildContext, config: SearchConfig, writer: ArtifactWriter) -> SearchSummary:
    from dsm_platform.stages.tuned_configs.build import run_search

    return run_search(context, config, writer)


def _draw_search(search: Artifact, partition: Partition) -> dict[str, bytes]:
    from dsm_platform.report.plots import draw_search_figure

    return {"search": draw_search_figure(search.summary, partition.unit)}


STAGE = Stage(
    name=TUNED_CONFIGS,
    description="One row for each configuration tried, and the blend that the search proposes.",
    version=4,
    deps=(FOLD_PLAN,),
    get_config=_get_config,
    get_pinned_key=_get_frozen_search_key,
    validate=_validate,
    prepare=_record_reopening,
    build=_build,
    draw_labelled_figures=_draw_search,
    uses_device=True,
)
