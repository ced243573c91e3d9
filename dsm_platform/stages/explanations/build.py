"""Run one explanation method, and write its ranking."""

from collections.abc import Callable
from functools import partial

import polars as pl

from dsm_platform.catalog.summaries import ExplanationSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.explain.ranking import rank_importances
from dsm_platform.report.explanations import draw_ranking_figure
from dsm_platform.report.tables import encode_csv
from dsm_platform.stages.explanations.config import MethodConfig
from dsm_platform.stages.explanations.job import Importances, MethodJob
from dsm_platform.stages.explanations.predictions import explain_by_ale, explain_by_shap
from dsm_platform.stages.explanations.skill import (
    explain_by_context,
    explain_by_permutation,
    explain_by_refit,
    explain_by_sage,
)
from dsm_platform.store.artifacts import ArtifactWriter

METHODS: dict[str, Callable[[MethodJob], Importances]] = {
    "permutation": explain_by_permutation,
    "within_blocks": partial(explain_by_permutation, stratum_column="block"),
    "within_groups": partial(explain_by_permutation, stratum_column="group"),
    "context": explain_by_context,
    "shap": explain_by_shap,
    "sage": explain_by_sage,
    "refit": explain_by_refit,
    "ale": explain_by_ale,
}


def run_method(
    context: BuildContext, config: MethodConfig, writer: ArtifactWriter
) -> ExplanationSummary:
    """Write an `explanation` artifact, and return its summary."""
    job = MethodJob(context, config, writer)
    importances = METHODS[config.method](job)
    blocks = job.labelled.plan.sites.block[importances.rows]
    ranking = rank_importances(importances.names, importances.values, blocks)
    if ranking:
        writer.write_bytes("importance.csv", encode_csv(pl.DataFrame(ranking)))
        figure = draw_ranking_figure(ranking, config.method, importances.measure)
        writer.write_bytes("figures/importance.png", figure)
    return {
        "measure": importances.measure,
        "models": config.settings.models,
        "rows": len(importances.rows),
        "ranking": ranking,
    }
