"""The store, executor and device of a run, and the options that it is launched with."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Self

import dagster as dg
from pydantic import Field, PrivateAttr

from dsm_platform.defs.instance import fail_dead_runs
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.options import RunOptions
from dsm_platform.engine.run import Run
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import InputError
from dsm_platform.execution.device import choose_device
from dsm_platform.execution.executor import Executor
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store
from dsm_platform.store.leases import hold_lease


class StoreResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The workspace with its region files, and the store of artifacts."""

    workspace: str
    url: str = Field(description="A directory, or any URL that fsspec supports, such as s3://.")

    def open(self) -> tuple[Workspace, Store]:
        """Return the workspace and its store."""
        workspace = Workspace.open(self.workspace, self.url)
        return workspace, Store(workspace.store_url)


class ExecutorResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The workers that run fits and tiles in parallel."""

    workers: int | None = Field(None, description="Default: as many as cores and memory allow.")


class DeviceResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The device that networks run on."""

    name: str | None = Field(None, description="cpu or cuda. Default: cuda if it is available.")


class RunResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The options and lease of a run, and its snapshot of the region file and the sources."""

    store: StoreResource
    executor: ExecutorResource
    device: DeviceResource
    retune: bool = Field(False, description="Search again, although a selection is frozen.")
    reopen_test: str | None = Field(
        None, description="The reason for a new search after the test set has been scored."
    )
    remap: bool = Field(False, description="Refit the frozen selection, and refuse to search.")
    _runs: dict[str, Run] = PrivateAttr(default_factory=dict)
    _validated_keys: set[str] = PrivateAttr(default_factory=set)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        """Fail dead runs, and hold this run's lease until it ends."""
        assert context.instance is not None
        assert context.run is not None
        _, store = self.store.open()
        fail_dead_runs(context.instance, store)
        with hold_lease(store, context.run.run_id):
            yield self

    def get_run(self, graph: StageGraph, partition_key: str) -> Run:
        """Return the partition's `Run`, which all steps of the Dagster run share."""
        if partition_key not in self._runs:
            workspace, store = self.store.open()
            region, (partition, *_) = workspace.select_partitions(partition_key)
            if partition.key != partition_key:
                raise InputError(
                    f"'{partition_key}' is not a partition key. Name one map, such as "
                    f"{partition.key}."
                )
            device = choose_device(self.device.name)
            self._runs[partition_key] = Run(
                graph,
                Sources(store, region),
                partition,
                Executor.from_environment(self.executor.workers, device),
                device,
                RunOptions(self.retune, self.reopen_test, self.remap),
            )
        return self._runs[partition_key]

    def validate_once(self, run: Run, assets: Collection[str]) -> None:
        """Raise the first input error of `assets`, unless an earlier step has validated them."""
        from dsm_platform.workflows.validate_inputs import validate_assets

        if run.partition.key not in self._validated_keys:
            validate_assets(run, assets)
            self._validated_keys.add(run.partition.key)
