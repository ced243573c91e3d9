"""End-to-end runs on the reference surveys."""

import numpy as np
import pytest

from dsm_platform import api
from dsm_platform.region.workspace import Workspace
from dsm_platform_tests.surveys import read_band

pytestmark = pytest.mark.slow

EBERGOETZEN = """\
points: {{path: '{0}/points.csv', id: ID, x: X, y: Y, crs: EPSG:31467}}
covariates: {{paths: ['{0}/covariates/*.tif'], exclude: [HBTSOLx], categorical: [PRMGEO6, LNCCOR6]}}
targets:
  sand: {{column: SNDMHT_A, unit: '%', bounds: [0, 100]}}
validation: {{design: blocks}}
model: {{effort: quick, trials: 1, families: [patch_cnn]}}
"""


def test_the_network_maps_ebergoetzen_about_as_well_as_a_forest(reference_data, tmp_path):
    (tmp_path / "eber.yaml").write_text(EBERGOETZEN.format(reference_data / "ebergoetzen"))
    sand = api.run(str(tmp_path / "eber.yaml"), Workspace.open(tmp_path))["eber__sand"]
    assert sand["points"]["kept"] == 2776
    assert sand["points"]["rejected"] == {"outside_grid": 892, "missing_target": 2}
    assert np.isfinite(read_band(sand["bands"]["prediction"])).sum() == 160_000
    assert sand["scores"]["cv"]["rmse"] < 1.05 * sand["scores"]["baseline_cv"]["rmse"]
