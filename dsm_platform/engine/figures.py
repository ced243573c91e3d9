"""Return an artifact's figures under the target's current name and unit."""

from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.run import Run
from dsm_platform.region.loading import Partition
from dsm_platform.store.artifacts import Artifact, ArtifactWriter, Store
from dsm_platform.store.manifest import ArtifactSpec


def get_figures(run: Run, artifact: Artifact) -> dict[str, bytes]:
    """Return every PNG of an asset's artifact by name, labelled for the partition of `run`."""
    return collect_figures(run.graph, run.store, run.partition, artifact)


def collect_figures(
    graph: StageGraph, store: Store, partition: Partition, artifact: Artifact
) -> dict[str, bytes]:
    """Return the stored figures of `artifact`, and those that show the labels of `partition`.

    Labelled figures are a separate artifact, so correcting a name or unit refits nothing.
    """
    name = artifact.manifest.recipe.kind
    draw = graph.stages[name].draw_labelled_figures
    if not draw or "not_applicable" in artifact.summary:
        return artifact.read_figures()

    def write_figures(writer: ArtifactWriter) -> None:
        for figure_name, png in draw(artifact, partition).items():
            writer.write_bytes(f"figures/{figure_name}.png", png)

    labels = {"target": partition.label, "unit": partition.unit}
    spec = ArtifactSpec("labelled_figures", 1, {name: artifact.key}, settings=labels)
    return artifact.read_figures() | store.build_artifact(spec, write_figures).read_figures()
