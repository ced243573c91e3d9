"""The `remap` section of a region file."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator

from dsm_platform.region.section import NonNegative, Section


class Gates(Section):
    """The limits on how much worse a new release may be than the current one."""

    skill_loss: NonNegative = 0.1
    """The maximum decrease in cross-validated R², or in accuracy."""
    coverage_loss: NonNegative = 0.1
    """The maximum decrease in the fraction of test samples that the 90% interval or set covers."""
    cells_loss: NonNegative = 0.05
    """The maximum decrease in the number of mapped cells, as a fraction."""
    applicability_loss: NonNegative = 0.1
    """The maximum decrease in the fraction of the map inside the area of applicability."""
    drift: NonNegative = 1.0
    """The maximum Wasserstein distance between the old and new values of any layer at the sampled
    cells, in standard deviations of the layer."""


class Remap(Section):
    """The triggers and quality gates for updating the region's maps."""

    cron: str | None = None
    """The remap schedule, such as '0 3 1 * *' for 03:00 on the first day of each month."""
    timezone: str = "UTC"
    """The time zone of `cron`, such as Europe/Berlin."""
    on_change: bool = False
    """Whether to remap also when source files have changed and then stopped changing."""
    quiet_minutes: NonNegative = 10
    """The number of minutes for which source files must be unchanged before `on_change` remaps."""
    gates: Gates = Gates()
    """The limits beyond which a new release is held and does not become the current one."""
    webhook: Annotated[str | None, Field(pattern=r"^https?://", repr=False)] = None
    """A URL that is notified when a release is held. It is never stored or logged."""

    def get_next_run_time(self, start_time: datetime) -> datetime | None:
        """Return the first scheduled time after `start_time`, or None if there is none."""
        local_time = start_time.astimezone(ZoneInfo(self.timezone))
        return next(CronSim(self.cron, local_time), None) if self.cron else None

    @field_validator("cron")
    @classmethod
    def _validate_cron(cls, cron: str) -> str:
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(
                f"{error}. Specify minute, hour, day, month and weekday, as in '0 3 1 * *'"
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(
                f"'{name}' is not a time zone. Use an IANA name, such as Europe/Berlin"
            ) from None
        return name
