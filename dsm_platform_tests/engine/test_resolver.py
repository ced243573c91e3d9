"""Keys and the stage graph, on made-up stages and with no workspace."""

from types import SimpleNamespace

import pytest

from dsm_platform.catalog.summaries import ArtifactKind
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.store.artifacts import Store
from dsm_platform.store.ledger import Event


def make_stage(name, version=1, keyed=None, **fields):
    fields.setdefault("get_config", lambda resolver: keyed or KeyedConfig(None))
    return Stage(name=ArtifactKind(name), description="", version=version, build=None, **fields)


@pytest.fixture
def make_resolver(tmp_path):
    region = SimpleNamespace(name="north", settings=None)
    sources = SimpleNamespace(store=Store(str(tmp_path)), region=region)
    return lambda *stages: Resolver(StageGraph(stages), sources, partition=None)


@pytest.mark.parametrize(
    "changed",
    [
        make_stage("first", version=2),
        make_stage("first", keyed=KeyedConfig(None, settings={"seed": 1})),
        make_stage("first", keyed=KeyedConfig(None, sources={"points": "abc"})),
        make_stage("first", keyed=KeyedConfig(None, extra_inputs={"dem": "aligned_layer/abc"})),
    ],
)
def test_a_change_reaches_the_stages_that_hash_it_and_no_other(make_resolver, changed):
    others = [
        make_stage("child", deps=("first",)),
        make_stage("grandchild", deps=("child",)),
        make_stage("follower", after=("first",)),
        make_stage("omitter", deps=("first",), keyed=KeyedConfig(None, omitted_deps={"first"})),
    ]
    before, after = make_resolver(make_stage("first"), *others), make_resolver(changed, *others)
    stale = [name for name in before.graph.stages if before.get_key(name) != after.get_key(name)]
    assert stale == ["first", "child", "grandchild"]


def test_a_key_is_the_hash_that_released_stores_hold(make_resolver):
    stage = make_stage("first", version=3, keyed=KeyedConfig(None, {"b": [1, 2], "a": None}))
    assert make_resolver(stage).get_key("first") == "first/0cfba77be530a9c7f402bc370ef4855d"


def test_a_pinned_key_replaces_the_computed_one_downstream(make_resolver):
    pinned = make_stage("first", get_pinned_key=lambda resolver: "first/pinned")
    resolver = make_resolver(pinned, make_stage("child", deps=("first",)))
    assert resolver.get_spec("child").inputs == {"first": "first/pinned"}
    assert resolver.get_spec("first").key != "first/pinned"


def test_a_key_that_needs_a_ledger_entry_resolves_only_after_a_refresh(make_resolver):
    def get_config(resolver):
        if not (entry := resolver.ledger_view.find_last_entry("note")):
            raise UnresolvedKeyError("no note")
        return KeyedConfig(None, entry.facts)

    resolver = make_resolver(
        make_stage("first", get_config=get_config), make_stage("child", deps=("first",))
    )
    resolver.ledger.append(lambda entries: Event("note", {"value": 1}))
    with pytest.raises(UnresolvedKeyError):
        resolver.get_key("child")
    resolver.refresh()
    assert resolver.get_spec("first").settings == {"value": 1}


def test_ancestors_pass_through_intermediate_stages_and_parents_are_the_nearest_assets():
    graph = StageGraph(
        [
            make_stage("layers"),
            make_stage("area", deps=("layers",), is_asset=False),
            make_stage("model", deps=("layers",)),
            make_stage("probe", after=("model",)),
            make_stage("tiles", deps=("area", "model"), after=("probe",)),
        ]
    )
    assert graph.list_assets_through("tiles") == ["layers", "model", "probe", "tiles"]
    assert graph.list_parent_assets("tiles") == ["probe"]
    assert graph.get_hashed_stages("tiles") == {"layers", "area", "model"}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([make_stage("first"), make_stage("first")], "registered twice"),
        ([make_stage("child", deps=("first",)), make_stage("first")], "before its dependencies"),
    ],
)
def test_a_repeated_or_misordered_stage_is_refused(stages, message):
    with pytest.raises(ValueError, match=message):
        StageGraph(stages)
