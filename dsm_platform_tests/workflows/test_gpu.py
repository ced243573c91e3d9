"""End-to-end runs on a CUDA device."""

import numpy as np
import pytest

from dsm_platform.stages.probe import build as probe_build
from dsm_platform_tests.surveys import Survey

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "simulate_survey", [Survey.simulate, Survey.simulate_types, Survey.simulate_islands]
)
def test_a_region_is_mapped_on_the_gpu_and_passes_the_probe(simulate_survey, tmp_path):
    survey = simulate_survey(tmp_path / "workspace")
    survey.materialize("report", device="cuda", workers=2)
    run = survey.start_run()
    assert run.require("probe").summary["agrees"]
    assert set(survey.get_states().values()) == {"current"}
    for kind in ("fit", "tile"):
        artifacts = [
            run.store.get_artifact(f"{kind}/{name}") for name, _ in survey.list_built(kind)
        ]
        assert {artifact.manifest.compute["device"] for artifact in artifacts} == {"cuda"}


def test_gpu_and_cpu_maps_from_the_same_models_agree(survey):
    survey.materialize(device="cuda")
    gpu_bands = survey.read_bands()
    run = survey.start_run()
    for kind in ("tile", "map_tiles", "map_release"):
        for name, _ in survey.list_built(kind):
            run.store.quarantine_artifact(f"{kind}/{name}")
    survey.materialize()
    for name in ("prediction", "lower90", "di"):
        np.testing.assert_allclose(gpu_bands[name], survey.read_bands()[name], atol=1e-3)


def test_a_large_map_uses_bfloat16_only_if_its_error_is_negligible(survey, monkeypatch):
    monkeypatch.setattr(probe_build, "MIN_REDUCED_PRECISION_CELLS", 0)
    survey.update_settings(model={"families": {"patch_cnn": {"epochs": 15, "widths": [8, 8]}}})
    survey.materialize(device="cuda")
    summary = survey.start_run().require("probe").summary
    assert 0 < summary["bfloat16_error_share_of_rmse"] < 0.05
    assert (summary["precision"] == "bfloat16") == (summary["bfloat16_error_share_of_rmse"] < 0.01)
