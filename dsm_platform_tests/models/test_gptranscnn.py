import numpy as np
import pytest
import torch
from torch import nn

from dsm_platform.models.gptranscnn.families import GpTransCnn, NpTransformer
from dsm_platform.models.gptranscnn.network import GeoEncoding, SequenceParams
from dsm_platform.models.interface import Compute
from dsm_platform.models.networks import NetworkFamily
from dsm_platform.models.patch_cnn.family import PatchCnn
from dsm_platform.models.patch_cnn.params import CnnParams
from dsm_platform_tests.models import cases
from dsm_platform_tests.models.cases import make_encoder

SAMPLES, BLOCK, TRUTH = cases.make_landscape(24)
TRAINING = cases.make_training(SAMPLES, TRUTH, 200)


def test_layer_shapes_for_36_covariates_match_the_paper():
    network = GpTransCnn().build(make_encoder(36), 1, SequenceParams())
    activations = torch.zeros(32, 36)
    shapes = []
    for layer in network.convolutions:
        activations = layer(activations)
        if isinstance(layer, nn.Conv1d | nn.Flatten | nn.Linear):
            shapes.append(tuple(activations.shape[1:]))
    assert shapes == [(16, 34), (32, 30), (64, 24), (128, 14), (1792,), (32,), (1,)]
    norm_types = [type(block.norm) for block in network.transformer.encoders]
    assert norm_types == [nn.Identity, *[nn.LayerNorm] * 4]


@pytest.mark.parametrize("channel_count", [1, 2, 3, 11, 23, 174])
def test_network_accepts_any_channel_count(channel_count):
    network = GpTransCnn().build(make_encoder(channel_count), 1, SequenceParams())
    assert network(torch.randn(4, channel_count + 2)).shape == (4, 1)


def test_region_frequencies_vary_across_a_county_and_paper_frequencies_do_not():
    offsets = torch.rand(500, 2, generator=torch.Generator().manual_seed(0)) - 0.5
    lon_lat = torch.tensor([109.5, 29.3]) + 0.3 * offsets
    paper_encoding = GeoEncoding(SequenceParams(frequencies="paper"))(lon_lat)
    region_encoding = GeoEncoding(SequenceParams())(offsets / offsets.std())
    assert paper_encoding.std(dim=0).mean() < 0.15
    assert region_encoding.std(dim=0).mean() > 0.8


def test_only_geographic_variants_depend_on_coordinates():
    rows = torch.randn(1, 7).repeat(2, 1)
    rows[1, -2:] += 1
    non_geographic, geographic = (
        family.build(make_encoder(5), 1, SequenceParams()).eval()(rows).detach()
        for family in (NpTransformer(), GpTransCnn())
    )
    assert non_geographic[0] == pytest.approx(non_geographic[1], abs=1e-6)
    assert geographic[0] != pytest.approx(geographic[1], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "params"),
    [
        (GpTransCnn(), SequenceParams(epochs=3, encoders=1, filters=2)),
        (PatchCnn(), CnnParams((3, 5), epochs=3)),
    ],
)
def test_dropout_passes_match_pytorch_dropout_in_distribution(family: NetworkFamily, params):
    model = family.fit(TRAINING, params, 0, Compute())
    (passes,) = family.block_predictor([model.dropout_passes(1000)], Compute())(BLOCK)
    actual = passes[:40]
    inputs = model.network.make_inputs(SAMPLES[:40], model.encoder)
    model.network.head.train()
    with torch.no_grad():
        outputs = torch.cat([model.network(inputs) for _ in range(1000)], dim=1)
    expected = model.transform_outputs(outputs.numpy())
    np.testing.assert_allclose(actual.std(axis=1), expected.std(axis=1), rtol=0.15)
    tolerance = 0.2 * expected.std(axis=1).max()
    np.testing.assert_allclose(actual.mean(axis=1), expected.mean(axis=1), atol=tolerance)
