"""The Taylor test of a gradient."""

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array, Function

_HALVINGS = 10
_ASIDE = 0.382
"""The share of a step by which a second trial moves. It is no round number, as the places of corners often are."""


@dataclass(frozen=True)
class TaylorTest:
    order: float
    """The rate at which f(x + h d) − f(x) − h ∇f·d vanishes: 2 for a right gradient, 1 for a wrong one."""
    is_constant: bool = False
    """Whether the function has neither a slope nor a change to compare with it. Its order is then 0."""

    @property
    def passed(self) -> bool:
        return self.order > 1.8


def taylor_test(
    function: Function, point: Array, direction: Array, comm: MPI.Comm = MPI.COMM_SELF, step: float = 1e-2
) -> TaylorTest:
    """At the point or, since that may be a corner such as a switch at the very time of a sample, just beside it."""
    test = _test_at(function, point, direction, comm, step)
    return test if test.passed else _test_at(function, point + _ASIDE * step * direction, direction, comm, step)


def _test_at(function: Function, point: Array, direction: Array, comm: MPI.Comm, step: float) -> TaylorTest:
    """Halve the step until two successive rates agree on order 2, or rounding takes over."""
    value, gradient = function(point)
    slope = comm.allreduce(float(gradient @ direction))
    rounding = 1e-13 * max(abs(value), abs(slope))
    remainders: list[float] = []
    orders = [2.0]  # stands for a linear function, which has no remainder to measure
    for h in step / 2.0 ** np.arange(_HALVINGS):
        remainder = abs(function(point + h * direction)[0] - value - h * slope)
        if remainder <= rounding:
            if abs(step * slope) <= rounding:
                return TaylorTest(0.0, is_constant=True)
            break
        remainders.append(remainder)
        orders = np.log2(np.divide(remainders[:-1], remainders[1:])).tolist() or orders
        if len(orders) >= 2 and all(abs(order - 2) < 0.1 for order in orders[-2:]):
            break
    return TaylorTest(orders[-1])
