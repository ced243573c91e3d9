import numpy as np
import torch
from scipy.special import expit

from dsm_platform.models.interface import Problem
from dsm_platform.models.macnn.network import Cbam
from dsm_platform.tuning.proposals import make_initial_config
from dsm_platform_tests.models.cases import make_encoder


def build_network(name, **settings):
    config = make_initial_config(name, settings, Problem(500, 9, (3,), (3,), "classes"))
    return config.family.build(make_encoder(9), 5, config.params)


def test_paper_preset_has_eight_heads_and_width_256():
    modules = build_network("macnn", preset="paper").modules()
    (attention,) = (module for module in modules if isinstance(module, torch.nn.MultiheadAttention))
    assert (attention.num_heads, attention.embed_dim) == (8, 256)


def test_each_ablation_removes_one_more_module():
    module_names = [
        {type(module).__name__ for module in build_network(name).modules()}
        for name in ("macnn", "macnn_cbam", "macnn_cnn")
    ]
    actual = [names & {"Cbam", "SelfAttention"} for names in module_names]
    assert actual == [{"Cbam", "SelfAttention"}, {"Cbam"}, set()]


def test_cbam_matches_its_equations():
    torch.manual_seed(0)
    cbam = Cbam(8)
    inputs = torch.randn(1, 8, 11)
    w0, b0, w1, b1, kernels, bias = (parameter.detach().numpy() for parameter in cbam.parameters())
    maps = inputs[0].numpy()
    channel_logits = sum(
        w1 @ np.maximum(w0 @ pooled + b0, 0) + b1 for pooled in (maps.mean(1), maps.max(1))
    )
    refined = maps * 2 * expit(channel_logits)[:, None]
    spatial_logits = sum(
        np.correlate(pooled, kernel, "same")
        for pooled, kernel in zip((refined.mean(0), refined.max(0)), kernels[0], strict=True)
    )
    expected = refined * 2 * expit(spatial_logits + bias)
    np.testing.assert_allclose(cbam(inputs)[0].detach(), expected, atol=1e-6)
