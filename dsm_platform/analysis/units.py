"""Recognises units of amount per area, which can be summed over an area."""

import re
from dataclasses import dataclass

AREAS_M2 = {"ha": 1e4, "m": 1.0, "km": 1e6, "cm": 1e-4, "ac": 4046.8564224, "acre": 4046.8564224}
PER_AREA_PATTERN = re.compile(
    r"(?P<amount>[^/]+?)\s*(/|\sper\s)\s*(?P<divisor>ha|acre|ac|[kc]?m(?=\^?[2²]))(\^?[2²])?"
    r"|(?P<factor>[^/]+?)[\s·.*]+((?P<area>ha|acre|ac)\^?(-1|−1|⁻¹)|(?P<length>[kc]?m)\^?(-2|−2|⁻²))"
)


@dataclass(frozen=True)
class PerAreaUnit:
    """A unit split into its numerator and the area of its denominator."""

    amount: str
    area_m2: float


def parse_per_area_unit(unit: str) -> PerAreaUnit | None:
    """Parse a unit such as t/ha, kg/m² or Mg C ha-1; return None if it is not per area."""
    if not (match := PER_AREA_PATTERN.fullmatch(unit.strip())):
        return None
    area = match["divisor"] or match["area"] or match["length"]
    return PerAreaUnit(match["amount"] or match["factor"], AREAS_M2[area])


def format_no_total_message(unit: str) -> str:
    """Return the message that explains why a quantity in `unit` has no total."""
    subject = f"The unit {unit}" if unit else "A value without a unit"
    return (
        f"{subject} is no amount per area, so it has a mean and no total: adding concentrations "
        "over the ground gives no mass. Map a `stock`, or give a unit such as t/ha."
    )
