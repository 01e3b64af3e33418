"""The Taylor test of a gradient."""

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from parinv.chain import Array
from parinv.optimiser import Function

_HALVINGS = 10


@dataclass(frozen=True)
class TaylorTest:
    order: float
    """The rate at which f(x + h d) − f(x) − h ∇f·d vanishes: 2 for a right gradient, 1 for a wrong one."""

    @property
    def passed(self) -> bool:
        return self.order > 1.8


def taylor_test(
    function: Function, point: Array, direction: Array, comm: MPI.Comm = MPI.COMM_SELF, step: float = 1e-2
) -> TaylorTest:
    """Halve the step until two successive rates agree on order 2, or rounding takes over."""
    value, gradient = function(point)
    slope = comm.allreduce(float(gradient @ direction))
    rounding = 1e-13 * max(abs(value), abs(slope))
    remainders: list[float] = []
    orders = [2.0]  # stands if there is no remainder to measure
    for h in step / 2.0 ** np.arange(_HALVINGS):
        remainder = abs(function(point + h * direction)[0] - value - h * slope)
        if remainder <= rounding:
            break
        remainders.append(remainder)
        orders = np.log2(np.divide(remainders[:-1], remainders[1:])).tolist() or orders
        if len(orders) >= 2 and all(abs(order - 2) < 0.1 for order in orders[-2:]):
            break
    return TaylorTest(orders[-1])
