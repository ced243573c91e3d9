import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dsm_platform.kernels.nearest_neighbour import NearestNeighbourIndex


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("channel_count", [1, 6, 80])
@pytest.mark.parametrize("decay", [1, 0.93])
def test_distances_match_brute_force(channel_count, decay, device):
    scales = decay ** np.arange(channel_count)
    points = np.random.default_rng(0).normal(size=(2, 500, channel_count)) * scales
    samples, queries = points.astype(np.float32)
    queries[:5] = samples[:5]
    queries[5:10] *= 50
    actual = NearestNeighbourIndex(samples, device).compute_distances(queries)
    np.testing.assert_allclose(actual, cdist(queries, samples).min(axis=1), atol=1e-5)
