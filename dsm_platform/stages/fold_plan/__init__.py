"""The `fold_plan` asset: each sample's role and fold, with the test labels sealed."""

from dataclasses import asdict

from dsm_platform.catalog.events import SCHEME
from dsm_platform.catalog.summaries import (
    DOMAIN,
    FOLD_PLAN,
    LEGACY_MAP,
    PATCH_STORE,
    QC_POINTS,
    ROLE_SCHEME,
    VIRTUAL_STORE,
    FoldPlanSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import BlockingCheck, KeyedConfig
from dsm_platform.region.loading import Partition
from dsm_platform.region.schema import get_default_bounds
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.configs import PlanConfig
from dsm_platform.tasks.selection import (
    dump_class_settings,
    find_active_scheme,
    get_scheme_key,
    get_scheme_settings,
)


def _get_config(resolver: Resolver) -> KeyedConfig[PlanConfig]:
    config = PlanConfig.from_resolver(resolver)
    settings = dump_settings(config.validation, exclude={"domain"})
    settings["outliers"] = config.target.outliers
    settings["default_bounds"] = list(get_default_bounds(config.target))
    settings["prune"] = dump_settings(config.pruning)
    settings |= dump_class_settings(resolver.partition)
    legacy = config.target.legacy
    is_used: dict[str, bool] = {
        DOMAIN: config.has_grid,
        LEGACY_MAP: legacy is not None,
        VIRTUAL_STORE: legacy is not None and legacy.samples > 0,
    }
    omitted = frozenset(name for name, used in is_used.items() if not used)
    return KeyedConfig(config, settings, omitted_deps=omitted)


def _validate(run: Run) -> None:
    from dsm_platform.tasks.fold_planning import preview_plan

    preview_plan(run)


def _record_role_scheme(run: Run) -> None:
    """Draw the region's roles, once. A scheme under which no plan can be made is not recorded."""
    if find_active_scheme(run.resolver):
        return
    from dsm_platform.tasks.fold_planning import plan_folds_dry_run

    values = asdict(plan_folds_dry_run(run).scheme)
    settings = get_scheme_settings(run.resolver)
    event = SCHEME.make_event(
        {
            "settings": settings.settings,
            "overrides": settings.overrides,
            "values": values,
            "scheme": get_scheme_key(values),
        }
    )
    run.record(lambda _: None if find_active_scheme(run.resolver) else event)


def _build(context: BuildContext, config: PlanConfig, writer: ArtifactWriter) -> FoldPlanSummary:
    from dsm_platform.stages.fold_plan.build import build_fold_plan

    return build_fold_plan(context, config, writer)


def _require_no_leak(run: Run) -> None:
    from dsm_platform.stages.fold_plan.leaks import require_no_leaks

    require_no_leaks(run.require(FOLD_PLAN), PlanConfig.from_resolver(run.resolver))


def _draw_target(fold_plan: Artifact, partition: Partition) -> dict[str, bytes]:
    from dsm_platform.stages.fold_plan.figures import draw_target

    return {"target": draw_target(fold_plan, partition)}


STAGE = Stage(
    name=FOLD_PLAN,
    description="Each sample's role and fold. The test labels are sealed in a separate file.",
    version=3,
    deps=(QC_POINTS, PATCH_STORE, ROLE_SCHEME, DOMAIN, LEGACY_MAP, VIRTUAL_STORE),
    get_config=_get_config,
    validate=_validate,
    prepare=_record_role_scheme,
    build=_build,
    checks=(
        BlockingCheck(
            "folds_do_not_leak", "No fit trains near a row that scores it.", _require_no_leak
        ),
    ),
    draw_labelled_figures=_draw_target,
)
