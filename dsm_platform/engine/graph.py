"""The order of the stages, and the dependencies between them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dsm_platform.engine.stage import AnyStage, QualityCheck


class StageGraph:
    """Stages by name. Each must be listed after every stage that it depends on."""

    def __init__(self, stages: Iterable[AnyStage]) -> None:
        self.stages: dict[str, AnyStage] = {}
        for stage in stages:
            name = str(stage.name)
            if name in self.stages:
                raise ValueError(f"Stage {name} is registered twice.")
            if missing := sorted({*stage.deps, *stage.after} - self.stages.keys()):
                raise ValueError(f"Stage {name} is registered before its dependencies {missing}.")
            self.stages[name] = stage
        self.assets = {name: stage for name, stage in self.stages.items() if stage.is_asset}

    def list_upstream_assets(self, name: str) -> list[str]:
        """Return the assets that stage `name` descends from, in topological order."""
        ancestors = self._collect(name, lambda stage: (*stage.deps, *stage.after))
        return [asset for asset in self.assets if asset in ancestors]

    def list_assets_through(self, name: str) -> list[str]:
        """Return the ancestors of asset `name` in topological order, followed by `name`."""
        return [*self.list_upstream_assets(name), str(name)]

    def list_parent_assets(self, name: str) -> list[str]:
        """Return the upstream assets of `name` that no other upstream asset descends from."""
        upstream = self.list_upstream_assets(name)
        indirect = {ancestor for asset in upstream for ancestor in self.list_upstream_assets(asset)}
        return [asset for asset in upstream if asset not in indirect]

    def get_hashed_stages(self, name: str) -> set[str]:
        """Return the stages that the key of `name` hashes, directly or through another key."""
        return self._collect(name, lambda stage: stage.deps)

    def list_failed_quality_checks(self, summaries: Mapping[str, Any]) -> list[str]:
        """Return the message of each failed quality check whose asset is in `summaries`."""
        results = (
            check.run(summaries[name])
            for name, stage in self.assets.items()
            for check in stage.checks
            if isinstance(check, QualityCheck) and name in summaries
        )
        return [result.message for result in results if not result.passed]

    def _collect(self, name: str, get_parents: Callable[[AnyStage], Iterable[str]]) -> set[str]:
        ancestors = set(get_parents(self.stages[name]))
        for other, stage in reversed(self.stages.items()):
            if other in ancestors:
                ancestors.update(get_parents(stage))
        return ancestors
