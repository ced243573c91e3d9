"""Type aliases for the NumPy arrays that are passed between packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
StringArray = NDArray[np.str_]
BoolArray = NDArray[np.bool_]
