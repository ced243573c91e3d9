"""Select the bands of a map."""

from dataclasses import replace

from dsm_platform.errors import InputError
from dsm_platform.mapping.band_list import BandList
from dsm_platform.targets.base import TargetKind
from dsm_platform.tasks.configs import BandRequest
from dsm_platform.uncertainty.conformal import require_score_count
from dsm_platform.validation.plan import FoldPlan
from dsm_platform.validation.roles import CALIBRATION


def select_bands(request: BandRequest, target: TargetKind, plan: FoldPlan) -> BandList:
    """Return the bands of `target`, and raise if `plan` lacks the residuals that one needs."""
    calibration_count = int((plan.role == CALIBRATION).sum())
    method = request.intervals.resolve_method(calibration_count > 0)
    bands = request.continuous_bands
    bands = replace(bands, interval=replace(bands.interval, method=method))
    bands = target.adapt_bands(bands, request.extra_bands, request.has_legacy_map)
    for name, (_, kind) in bands.bounds.items():
        if kind.method == "split" and not calibration_count:
            raise InputError(
                f"{name} is a split interval, and there is no calibration set. Set "
                "validation.calibration: 0.15, or use the method cv."
            )
        residual_count = (
            calibration_count if kind.method == "split" else int(plan.is_validated.sum())
        )
        require_score_count(residual_count, kind.level / 100)
    return bands
