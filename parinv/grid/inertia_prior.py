"""What is expected of inertias before any record: that a file errs alike for a whole system, or for an area.

It hardly touches an inertia that the PMUs see. Where they are too few, it leaves the sums free and holds the rest.
"""

import math
from collections.abc import Sequence

import numpy as np

from parinv.base.chain import Array

_OWN, _AREA, _SYSTEM = math.log(1.5), math.log(1.25), math.log(5)


def ties(areas: Sequence[int]) -> Array:
    """It whitens the logarithms of the inertias over their starts, for machines in these areas."""
    covariance = _OWN**2 * np.eye(len(areas)) + _AREA**2 * np.equal.outer(areas, areas) + _SYSTEM**2
    return np.linalg.inv(np.linalg.cholesky(covariance))
