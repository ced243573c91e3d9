"""A build receives nothing that its key leaves out."""

from contextlib import suppress

import pytest

from dsm_platform.engine.resolver import UnresolvedKeyError
from dsm_platform.stages.registry import GRAPH

CLAY = {"column": "clay", "unit": "%", "bounds": [0, 100]}
STAGES = [name for name in GRAPH.stages if name not in ("legacy_map", "virtual_store")]


def resolve_stages(survey):
    resolver = survey.start_run().resolver
    resolved = {}
    for name in STAGES:
        with suppress(UnresolvedKeyError):
            resolved[name] = resolver.get_spec(name).key, resolver.get_config(name).config
    return resolved


@pytest.mark.parametrize(
    "change",
    [
        {"targets": {"clay": CLAY | {"unit": "g/100 g"}}},
        {"targets": {"clay": CLAY | {"outliers": "three_sigma"}}},
        {"targets": {"clay": CLAY | {"factor": 0.5}}},
        {"targets": {"clay": CLAY, "east": {"column": "x"}}},
        {"covariates": {"percent": ["slope"]}},
        {"covariates": {"prune": {"max_vif": 5}}},
        {"covariates": {"windows": [3, 7]}},
        {"validation": {"folds": 4}},
        {"model": {"seeds": 3}},
        {"model": {"trials": 2}},
        {"intervals": {"width": "constant"}},
        {"applicability": {"weights": "importance"}},
        {"map": {"bands": ["lower80"]}},
        {"map": {"tile_px": 16}},
        {"map": {"precision": "float32"}},
        {"map": {"extent": [540_000, 5_708_000, 541_000, 5_710_000]}},
        {"explain": {"rows": 20}},
        {"remap": {"on_change": True}},
    ],
)
def test_a_stage_whose_key_is_unchanged_gets_an_equal_config(released, change):
    before = resolve_stages(released)
    after = resolve_stages(released.update_settings(**change))
    unchanged = [name for name in after if after[name][0] == before[name][0]]
    assert unchanged
    assert [name for name in unchanged if after[name][1] != before[name][1]] == []


def test_the_assets_form_the_documented_graph():
    parents = {name: GRAPH.list_parent_assets(name) for name in GRAPH.assets}
    chain = list(GRAPH.assets)[: list(GRAPH.assets).index("calibration") + 1]
    assert [parents.pop(name) for name in chain] == [[], *([name] for name in chain[:-1])]
    assert parents == {
        "test_scores": ["calibration"],
        "probe": ["calibration"],
        "map_tiles": ["probe"],
        "map_release": ["test_scores", "map_tiles"],
        "change_analysis": ["map_release"],
        "summary": ["map_release"],
        "explanations": ["calibration"],
        "report": ["change_analysis", "summary", "explanations"],
    }
