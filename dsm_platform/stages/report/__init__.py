"""The `report` asset: one HTML file for a release, which the ledger records."""

from dsm_platform.catalog import summaries
from dsm_platform.catalog.events import REPORTED
from dsm_platform.catalog.ledger_view import LedgerView, Release
from dsm_platform.catalog.summaries import MAP_RELEASE, REPORT, ReportSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.region.explain import Explain
from dsm_platform.region.remap import Remap
from dsm_platform.stages.report.config import ReportConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.ledger import Event
from dsm_platform.tasks.selection import get_label_identity


def _get_config(resolver: Resolver) -> KeyedConfig[ReportConfig]:
    """Return the config. Its key also hashes the release's state and the test set's openings."""
    partition = resolver.partition
    release = _find_release(resolver)
    config = ReportConfig(
        resolver.graph,
        resolver.sources.region.name,
        partition,
        resolver.settings.model_copy(update={"remap": Remap(), "explain": Explain()}),
        release,
        resolver.ledger_view.list_releases(partition.key),
        resolver.ledger_view.list_test_accesses(get_label_identity(partition)),
    )
    settings = {
        "partition": partition.key,
        "release": release.number if release else None,
        "held": release is not None and release.state == "held",
        "openings": len(config.test_accesses),
    }
    return KeyedConfig(config, settings)


def _find_release(resolver: Resolver) -> Release | None:
    return resolver.ledger_view.find_release(resolver.partition.key, resolver.get_key(MAP_RELEASE))


def _refresh_ledger(run: Run) -> None:
    """Read the ledger again, since another run may have published or opened the test set."""
    run.resolver.refresh()


def _build(context: BuildContext, config: ReportConfig, writer: ArtifactWriter) -> ReportSummary:
    from dsm_platform.stages.report.build import write_report

    return write_report(context, config, writer)


def _record_report(run: Run, report: Artifact) -> None:
    release = _find_release(run.resolver)

    def decide_event(view: LedgerView) -> Event | None:
        if not release or view.find_report_key(release) == report.key:
            return None
        return REPORTED.make_event(
            {"partition": release.partition, "release": release.key, "report": report.key}
        )

    run.record(decide_event)


STAGE = Stage(
    name=REPORT,
    description="One HTML file for the release, with its figures and tables beside it.",
    version=2,
    deps=(
        summaries.REGION_INPUTS,
        summaries.COVARIATE_STACK,
        summaries.QC_POINTS,
        summaries.PATCH_STORE,
        summaries.FOLD_PLAN,
        summaries.TUNED_CONFIGS,
        summaries.FROZEN_SELECTION,
        summaries.FINAL_ENSEMBLE,
        summaries.CALIBRATION,
        summaries.TEST_SCORES,
        summaries.PROBE,
        summaries.MAP_TILES,
        summaries.MAP_RELEASE,
        summaries.CHANGE_ANALYSIS,
        summaries.SUMMARY,
        summaries.EXPLANATIONS,
    ),
    get_config=_get_config,
    prepare=_refresh_ledger,
    build=_build,
    finish=_record_report,
)
