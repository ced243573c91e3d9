"""The commands that evaluate, explain and summarize models and maps."""

from typing import Annotated, Any

import typer

from dsm_platform.cli.options import (
    JsonOption,
    NameArgument,
    ReopenTestOption,
    RetuneOption,
    WorkersOption,
    WorkspaceOption,
    open_workspace,
    print_partition_results,
)

app = typer.Typer()
SurveyOverrideOption = Annotated[str | None, typer.Option(help="Default: as in the region file.")]


@app.command("compare", context_settings={"allow_extra_args": True})
def compare_designs(
    context: typer.Context,
    name: NameArgument,
    designs: Annotated[
        list[str], typer.Option(help="Validation designs, such as: knndm blocks random")
    ],
    retune: RetuneOption = False,
    reopen_test: ReopenTestOption = None,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Compare each design's validation score with its score on one shared test set."""
    from dsm_platform import api
    from dsm_platform.cli.output.evaluation import print_design_comparison
    from dsm_platform.cli.terminal import show_progress

    # In `--designs a b`, the parser passes `b` as an extra argument.
    design_names = " ".join([*designs, *context.args]).replace(",", " ").split()
    with show_progress():
        results = api.compare(
            name,
            design_names,
            open_workspace(context, workspace),
            retune=retune,
            reopen_test=reopen_test,
            workers=workers,
        )
    print_partition_results(results, as_json, print_design_comparison)


@app.command("score-grid")
def score_grid(
    context: typer.Context,
    name: NameArgument,
    against: Annotated[
        str, typer.Option(help="The reference model for the paired differences.")
    ] = "selection",
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Score every tuned configuration on the test set, after the selection is frozen."""
    from dsm_platform import api
    from dsm_platform.cli.output.evaluation import print_grid_scores
    from dsm_platform.cli.terminal import show_progress

    with show_progress():
        results = api.score_grid(
            name, open_workspace(context, workspace), against=against, workers=workers
        )
    print_partition_results(results, as_json, print_grid_scores)


@app.command("explain")
def explain_models(
    context: typer.Context,
    name: NameArgument,
    methods: Annotated[
        list[str] | None, typer.Argument(help="Default: the methods in the region file.")
    ] = None,
    final: Annotated[
        bool,
        typer.Option("--final", help="Explain the final ensemble. Scoring it opens the test set."),
    ] = False,
    design: Annotated[
        list[str] | None, typer.Option(help="Another design to compare with. It can be repeated.")
    ] = None,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Rank the covariates by importance: permutation, context, shap, sage, refit or ale."""
    from dsm_platform import api
    from dsm_platform.cli.output.evaluation import print_explanations
    from dsm_platform.cli.terminal import show_progress

    overrides: dict[str, Any] = {}
    if methods:
        overrides["methods"] = methods
    if final:
        overrides["models"] = "final"
    with show_progress():
        results = api.explain(
            name,
            open_workspace(context, workspace),
            designs=design or (),
            workers=workers,
            **overrides,
        )
    print_partition_results(results, as_json, print_explanations)


@app.command("summarize")
def summarize_release(
    context: typer.Context,
    name: NameArgument,
    by: Annotated[str | None, typer.Option(metavar="FILE", help="A file of polygons.")] = None,
    layer: Annotated[str | None, typer.Option(help="The layer of a GeoPackage.")] = None,
    label: Annotated[
        str | None, typer.Option(help="The attribute that names the polygons.")
    ] = None,
    total: Annotated[
        bool, typer.Option("--total", help="Fail if no total can be computed.")
    ] = False,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Estimate means and totals, with intervals, over the whole map and each polygon."""
    from dsm_platform import api
    from dsm_platform.cli.output.evaluation import print_area_summary
    from dsm_platform.cli.terminal import show_progress

    with show_progress():
        results = api.summarize(
            name,
            by,
            open_workspace(context, workspace),
            workers=workers,
            layer=layer,
            label=label,
            total=total,
        )
    print_partition_results(results, as_json, print_area_summary)


@app.command("validate")
def validate_release(
    context: typer.Context,
    name: NameArgument,
    points: Annotated[str, typer.Option(metavar="FILE", help="The independent survey.")],
    x: SurveyOverrideOption = None,
    y: SurveyOverrideOption = None,
    crs: SurveyOverrideOption = None,
    column: SurveyOverrideOption = None,
    stratum: Annotated[str | None, typer.Option(help="The column of strata.")] = None,
    weight: Annotated[
        str | None, typer.Option(help="The column of inclusion weights, 1/π.")
    ] = None,
    cluster: Annotated[str | None, typer.Option(help="The column of sampled clusters.")] = None,
    simple_random: Annotated[
        bool, typer.Option("--simple-random", help="The survey is a simple random sample.")
    ] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Evaluate the current release on an independent survey, with standard errors."""
    from dsm_platform import api
    from dsm_platform.cli.output.evaluation import print_validation

    results = api.validate(
        name,
        points,
        open_workspace(context, workspace),
        x=x,
        y=y,
        crs=crs,
        column=column,
        stratum=stratum,
        weight=weight,
        cluster=cluster,
        probability_sample=simple_random,
    )
    print_partition_results(results, as_json, print_validation)
