"""The kinds of interval, and the band names that select them."""

import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from dsm_platform.region.schema import IntervalMethod, IntervalWeighting, IntervalWidth

OPTIONS = {
    "method": get_args(IntervalMethod),
    "width": get_args(IntervalWidth),
    "weighting": get_args(IntervalWeighting),
}
BAND_NAME = re.compile(
    r"(?P<side>lower|upper|set_size)(?P<level>[1-9]\d?(\.\d+)?)"
    + "".join(f"(_(?P<{name}>{'|'.join(options)}))?" for name, options in OPTIONS.items())
)


@dataclass(frozen=True)
class IntervalKind:
    """The calibration method, width model, row weighting and level of a prediction interval."""

    method: IntervalMethod
    width: IntervalWidth
    weighting: IntervalWeighting
    level: float = 90
    """The nominal coverage, in percent."""

    def parse_band_name(self, band: str) -> tuple[str, IntervalKind] | None:
        """Return the side and kind of a band such as `upper80_cv_plus`, or None for other bands.

        Options that the name omits keep their values in `self`.
        """
        if not (match := BAND_NAME.fullmatch(band)):
            return None
        overrides: dict[str, Any] = {name: match[name] for name in OPTIONS if match[name]}
        return match["side"], replace(self, level=float(match["level"]), **overrides)

    def __str__(self) -> str:
        suffix = ", weighted by block" if self.weighting == "block" else ""
        return f"{self.level:g}% prediction interval ({self.method}, {self.width} width{suffix})"
