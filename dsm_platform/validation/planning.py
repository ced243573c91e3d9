"""Builds a fold plan from the sample locations, or finds settings under which one is feasible."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray, StringArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import InputError
from dsm_platform.points.statistics import find_three_sigma_outliers
from dsm_platform.region.schema import Validation
from dsm_platform.validation.blocks import BlockGrid, make_block_grid, select_block_grid
from dsm_platform.validation.buffer import Buffer
from dsm_platform.validation.designs import DESIGNS, TrainingRows
from dsm_platform.validation.plan import (
    FoldPlan,
    InfeasibleError,
    Sites,
    apply_role_buffers,
    make_plan,
)
from dsm_platform.validation.roles import (
    BUFFER,
    CALIBRATION,
    OUTLIER,
    RARE_CLASS,
    TEST,
    TRAIN,
    RoleScheme,
    find_hash_threshold,
    select_matching_block_grid,
)

MIN_TRAINING_ROWS = 15
MIN_RESIDUAL_COUNT = 20
DEFAULT_TEST_FRACTION = Validation().test


@dataclass(frozen=True)
class SampleLayout:
    """Every row that lies on a valid cell, with or without a usable value for this target.

    Roles and buffers are computed from all of them, so that no test label affects which rows train.
    """

    grid: Grid
    window_px: int
    x: FloatArray
    y: FloatArray
    """`x` and `y` are in the CRS of `grid`."""
    rows: IntArray
    cols: IntArray
    site: IntArray
    is_usable: BoolArray
    group: StringArray
    role: StringArray
    """The values of the user's role column."""
    domain: FloatArray
    """(cells, 3): the Earth-centred coordinates of cells at which the map predicts."""
    screening_values: FloatArray | None = None
    """The values to screen for outliers, if screening is enabled."""
    labels: IntArray | None = None
    """The class indices, for a class target."""
    min_class_size: int = 0
    """A class with fewer training rows is dropped."""

    @property
    def unique_cell_indices(self) -> IntArray:
        """The index of the first row in each occupied cell."""
        return np.unique(self.rows * self.grid.width + self.cols, return_index=True)[1]

    def assign_roles(self, scheme: RoleScheme) -> StringArray:
        """Return each row's role under `scheme`, before buffers are applied."""
        return self.role if scheme.column else scheme.assign_roles(self.x, self.y, self.grid.crs)


@dataclass(frozen=True)
class PlanningResult:
    """A fold plan, with the role scheme and the block grid that it was built from."""

    scheme: RoleScheme
    plan: FoldPlan
    """Covers the usable rows only."""
    blocks: BlockGrid


def plan_validation(
    layout: SampleLayout,
    settings: Validation,
    scheme: RoleScheme | None = None,
    previous: tuple[RoleScheme, float] | None = None,
) -> PlanningResult:
    """Return the fold plan under `scheme`, or under a new scheme if that is None.

    `previous` is an earlier scheme and its test fraction. A new scheme keeps its blocks, and also
    its test set if the fraction is unchanged. If the design is infeasible, raise an `InputError`
    that names settings under which it is feasible.
    """
    try:
        return _build_plan(layout, settings, scheme or _create_scheme(layout, settings, previous))
    except InfeasibleError as error:
        if scheme:
            previous = (scheme, settings.test)
        for remedy in _generate_remedies(layout, settings, error):
            if _is_feasible(layout, settings, remedy, previous):
                advice = ", ".join(f"{key}: {value}" for key, value in remedy.items())
                raise InputError(f"{error} Under validation, this would work: {advice}.") from None
        raise InputError(f"{error} No validation setting avoids this: add samples.") from None


def _is_feasible(
    layout: SampleLayout,
    settings: Validation,
    overrides: dict[str, Any],
    previous: tuple[RoleScheme, float] | None,
) -> bool:
    settings = settings.model_copy(update=overrides)
    if "block_m" in overrides:
        previous = None
    try:
        _build_plan(layout, settings, _create_scheme(layout, settings, previous))
    except InfeasibleError:
        return False
    return True


def _create_scheme(
    layout: SampleLayout, settings: Validation, previous: tuple[RoleScheme, float] | None
) -> RoleScheme:
    if previous:
        scheme, previous_test_fraction = previous
    else:
        block_grid = _select_role_blocks(layout, settings)
        scheme = RoleScheme(layout.grid, block_grid, settings.seed, 0.0, 1.0, settings.role)
        previous_test_fraction = None
    indices = layout.unique_cell_indices
    hashes = scheme.hash_locations(layout.x[indices], layout.y[indices], layout.grid.crs)
    if previous_test_fraction != settings.test:
        scheme = replace(scheme, test_below=find_hash_threshold(hashes, settings.test))
    calibration_from = 1 - find_hash_threshold(1 - hashes, settings.calibration)
    return replace(scheme, calibration_from=calibration_from)


def _select_role_blocks(layout: SampleLayout, settings: Validation) -> BlockGrid:
    if settings.design == "blocks" or settings.block_m or settings.role or not len(layout.domain):
        return _select_fold_blocks(layout, settings)
    indices = layout.unique_cell_indices
    fraction = settings.test or settings.calibration or DEFAULT_TEST_FRACTION
    return select_matching_block_grid(
        layout.grid, layout.rows[indices], layout.cols[indices], layout.domain, fraction
    )


def _select_fold_blocks(layout: SampleLayout, settings: Validation) -> BlockGrid:
    indices = layout.unique_cell_indices
    lon, lat = layout.grid.get_lonlat(layout.rows[indices], layout.cols[indices])
    if settings.block_m:
        return make_block_grid(lon, lat, settings.block_m)
    return select_block_grid(lon, lat, settings.folds, layout.grid.cell_m)


def _build_plan(layout: SampleLayout, settings: Validation, scheme: RoleScheme) -> PlanningResult:
    grid = layout.grid
    block_grid = replace(scheme.blocks, size_m=_select_fold_blocks(layout, settings).size_m)
    block_ids = block_grid.get_block_ids(*grid.get_lonlat(layout.rows, layout.cols))
    all_sites = Sites(layout.rows, layout.cols, layout.site, block_ids)
    buffer = Buffer.from_settings(settings, grid, layout.window_px)
    role = apply_role_buffers(all_sites, layout.assign_roles(scheme), buffer)[layout.is_usable]
    role = _exclude_outliers_and_rare_classes(layout, role)
    sites = all_sites[layout.is_usable]
    is_training = role == TRAIN
    training_count = int(is_training.sum())
    if training_count < MIN_RESIDUAL_COUNT:
        raise _make_sample_size_error(settings, buffer, len(role), training_count, training_count)

    labels = None
    if layout.labels is not None:
        # Renumbered over the training rows, so that no held-out label affects the folds.
        labels = np.unique(layout.labels[layout.is_usable][is_training], return_inverse=True)[1]
    ecef_coordinates = grid.get_ecef_coordinates(sites.rows[is_training], sites.cols[is_training])
    group = layout.group[layout.is_usable][is_training]
    rows = TrainingRows(sites[is_training], ecef_coordinates, group, layout.domain, labels)
    plan = make_plan(sites, role, DESIGNS[settings.design](rows, settings), buffer)

    min_fit_size = int(plan.training_masks.sum(axis=-1).min())
    validated_count = int(plan.is_validated.sum())
    if min_fit_size < MIN_TRAINING_ROWS or validated_count < MIN_RESIDUAL_COUNT:
        raise _make_sample_size_error(settings, buffer, len(role), validated_count, min_fit_size)
    _require_calibration_size(role, settings, scheme)
    return PlanningResult(scheme, plan, block_grid)


def _exclude_outliers_and_rare_classes(layout: SampleLayout, role: StringArray) -> StringArray:
    """Return the usable rows' `role`, with `OUTLIER` or `RARE_CLASS` replacing some `TRAIN`."""
    if layout.screening_values is not None and (role != TEST).sum() > 1:
        is_outlier = find_three_sigma_outliers(
            layout.screening_values[layout.is_usable], role != TEST
        )
        role = np.where(is_outlier & (role == TRAIN), OUTLIER, role)
    if layout.labels is not None:
        labels = layout.labels[layout.is_usable]
        is_rare = np.bincount(labels, role == TRAIN)[labels] < layout.min_class_size
        role = np.where(is_rare & (role == TRAIN), RARE_CLASS, role)
    return role


def _make_sample_size_error(
    settings: Validation,
    buffer: Buffer | None,
    usable_count: int,
    validated_count: int,
    min_fit_size: int,
) -> InfeasibleError:
    buffer_clause = f", with a buffer of {buffer.width_m:,.0f} m," if buffer else ""
    fractions = (0.2, 0.3, 0.4, 0.5) if settings.design == "holdout" else ()
    return InfeasibleError(
        f"Of {usable_count:,} usable samples, {validated_count:,} are validated and the smallest "
        f"fit{buffer_clause} trains on {min_fit_size:,}. At least {MIN_RESIDUAL_COUNT} and "
        f"{MIN_TRAINING_ROWS} are needed.",
        [{"holdout": fraction} for fraction in fractions],
    )


def _require_calibration_size(role: StringArray, settings: Validation, scheme: RoleScheme) -> None:
    calibration_count = int((role == CALIBRATION).sum())
    if (settings.calibration or calibration_count) and calibration_count < MIN_RESIDUAL_COUNT:
        fractions = () if scheme.column else (0.1, 0.15, 0.2, 0.3, 0.4, 0)
        raise InfeasibleError(
            f"The calibration set holds {calibration_count} of {len(role):,} usable samples, with "
            f"{(role == BUFFER).sum():,} excluded by buffers. A 90% interval needs "
            f"{MIN_RESIDUAL_COUNT}.",
            [{"calibration": fraction} for fraction in fractions],
        )


def _generate_remedies(
    layout: SampleLayout, settings: Validation, error: InfeasibleError
) -> Iterator[dict[str, Any]]:
    """Yield overrides of `settings` to try, from the smallest change to the largest."""
    yield from error.remedies
    if buffer := Buffer.from_settings(settings, layout.grid, layout.window_px):
        yield from ({"buffer_m": size_m} for size_m in (*_list_halved_sizes(buffer.width_m), 0))
    if settings.block_m:
        yield from ({"block_m": size_m} for size_m in _list_halved_sizes(settings.block_m))
    yield {"design": "knndm"}
    yield {"test": 0, "calibration": 0}
    fallback = {"design": "random", "folds": 10, "buffer_m": 0, "test": 0, "calibration": 0}
    yield {key: value for key, value in fallback.items() if value != dict(settings)[key]}


def _list_halved_sizes(size_m: float) -> list[int]:
    """Return successive halves of `size_m`, rounded to two significant digits."""
    sizes = (round(float(f"{size_m / 2**step:.2g}")) for step in range(1, 12))
    return [size for size in sizes if size > 0]
