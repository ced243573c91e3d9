"""Maps every cell of one grid to its fractional row and column in another grid."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid

LATTICE_STEP_PX = 16
TOLERANCE_PX = 1e-4
# Off-centre in its block, so that symmetric interpolation errors do not cancel there.
CHECK_ROW, CHECK_COL = 5, 9


def transform_positions(
    source: Grid, target: Grid, rows: FloatArray, cols: FloatArray
) -> FloatArray:
    """Return the (2, ...) exact source rows and columns of the target's `rows` and `cols`."""
    return np.array(source.get_positions(*target.get_coordinates(rows, cols), target.crs))


def interpolate_positions(source: Grid, target: Grid, *, corners: bool = False) -> FloatArray:
    """Return the (2, height, width) source rows and columns of the target's cell centres.

    With `corners`, return the (2, height + 1, width + 1) positions of the cell corners.
    Positions are cubic interpolations of a lattice. A lattice block whose check point is off by
    more than `TOLERANCE_PX`, as at a pole or a projection's edge, is transformed exactly.
    """
    step = LATTICE_STEP_PX
    offset = 0.0 if corners else 0.5
    height, width = target.height + corners, target.width + corners
    top, left = _get_lattice_phase(target)
    node_rows = np.arange(-top - step, height + 2 * step, step) + offset
    node_cols = np.arange(-left - step, width + 2 * step, step) + offset
    nodes = transform_positions(source, target, node_rows[:, None], node_cols[None, :])

    weights = np.vander(np.arange(step) / step, 4) @ np.linalg.inv(np.vander([-1, 0, 1, 2]))
    lattice_rows = (sliding_window_view(nodes, 4, axis=2) @ weights.T).reshape(*nodes.shape[:2], -1)
    stencils = sliding_window_view(lattice_rows, 4, axis=1).swapaxes(2, 3)
    positions = (weights @ stencils).reshape(2, -1, lattice_rows.shape[2])

    expected = transform_positions(
        source, target, node_rows[1:-2, None] + CHECK_ROW, node_cols[None, 1:-2] + CHECK_COL
    )
    errors = np.abs(positions[:, CHECK_ROW::step, CHECK_COL::step] - expected).max(axis=0)
    is_inexact = ~(errors <= TOLERANCE_PX)
    positions = positions[:, top : top + height, left : left + width]
    if is_inexact.any():
        is_inexact = is_inexact.repeat(step, axis=0).repeat(step, axis=1)
        rows, cols = np.nonzero(is_inexact[top : top + height, left : left + width])
        positions[:, rows, cols] = transform_positions(source, target, rows + offset, cols + offset)
    return np.ascontiguousarray(positions)


def _get_lattice_phase(grid: Grid) -> tuple[int, int]:
    """Return the row and column of the grid's first cell within its lattice block.

    The lattice is anchored at the CRS origin, so every crop of a grid has the same nodes.
    """
    col, row = ~grid.affine @ (0, 0)
    # The irrational shift keeps integer and half-integer offsets away from the rounding boundary.
    return round(1 / np.pi - row) % LATTICE_STEP_PX, round(1 / np.pi - col) % LATTICE_STEP_PX
