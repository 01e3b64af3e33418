"""Minimisation by PETSc TAO's limited-memory BFGS with an Armijo search."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from parinv.base.chain import Array, Function
from parinv.base.errors import InputError, SolveError
from parinv.inference.box import Box

Status = Literal["running", "converged", "stopped", "iteration limit", "stalled"]

CLEAR_GAIN = 0.05
"""What a log-density gains over a third of a standard error. A point that is so much better disproves a minimum."""
BLIND_PROBES = (1e-1, 1e-2, 1e-3)
"""As shares of a variable's size: where to look for such a point if the gradient does not see that variable."""

_FIRST_STEP = 1.0
_STEP_GROWTH = 4.0
_READ_AT_THE_END = ("tao_view", "tao_view_solution")
_DEFAULT_OPTIONS = {
    # Otherwise the order of a sum depends on where the vectors lie in memory, and no fit repeats to the bit.
    "vec_mdot_use_gemv": False,
    "vec_maxpy_use_gemv": False,
    "tao_ls_type": "armijo",
    "tao_ls_max_funcs": 80,
    # A scalar initial Hessian keeps the metric of the variables, which a diagonal one would bend.
    "tao_lmvm_mat_lmvm_scale_type": "scalar",
    "tao_lmvm_mat_lmvm_hist_size": 50,
    "tao_bqnls_mat_lmvm_hist_size": 50,
}


@dataclass(frozen=True)
class Variables:
    """What is varied. Scale them so that a step of 1 is about as plausible in each."""

    start: Array
    bounds: tuple[Array, Array] | None = None
    comm: MPI.Comm = field(default_factory=lambda: MPI.COMM_SELF)
    """The ranks that they are divided over."""
    divided: bool = False
    """Whether they are values at the vertices of a mesh, of which a rank may hold a part."""

    @classmethod
    def within(cls, box: Box, start: Array, comm: MPI.Comm = MPI.COMM_SELF, divided: bool = False) -> "Variables":
        is_bounded = comm.allreduce(bool(np.isfinite([box.low, box.high]).any()))
        return cls(start, (box.low, box.high) if is_bounded else None, comm, divided)


@dataclass
class Fit:
    """The best point so far, and how it was reached."""

    point: Array
    status: Status = "running"
    objectives: list[float] = field(default_factory=list)
    """At the start and after each iteration."""
    gradient_norms: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """Of each evaluation."""

    @property
    def iterations(self) -> int:
        return max(len(self.objectives) - 1, 0)

    def summary(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "objective": self.objectives[-1],
            "initial_objective": self.objectives[0],
            "gradient_norm": self.gradient_norms[-1],
            "iterations": self.iterations,
            "evaluations": len(self.seconds),
            "seconds_per_evaluation": statistics.median(self.seconds[1:] or self.seconds),
        }


def joined(earlier: Fit, later: Fit) -> Fit:
    """One history, in which the start of the `later` fit takes the place of the end of the `earlier`."""
    return Fit(
        later.point,
        later.status,
        earlier.objectives[:-1] + later.objectives,
        earlier.gradient_norms[:-1] + later.gradient_norms,
        earlier.seconds + later.seconds,
    )


def minimise(
    function: Function,
    variables: Variables,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 500,
    options: Mapping[str, Any] | None = None,
    monitor: Callable[[Fit], bool] = lambda fit: False,
    earlier: Fit | None = None,
    peers: MPI.Comm = MPI.COMM_SELF,
) -> Fit:
    """Iterate until the (projected) gradient's norm is below `tolerance`, or `monitor` returns True.

    A trial point where `function` raises `SolveError` counts as infinitely bad; at the start, the error is passed on.
    `options` are PETSc's, without the dash. An `earlier` fit is continued. `peers` do the same minimisation.
    """
    fit = earlier or Fit(variables.start.copy())
    fit.status, fit.point = "running", peers.bcast(fit.point)
    evaluate = _Evaluator(function, variables.comm, peers, fit)
    resumed_at = fit.iterations

    def record(tao: PETSc.TAO) -> None:
        iteration, value, gradient_norm, *_ = tao.getSolutionStatus()
        evaluate.accept(tao.getSolution())
        fit.objectives[resumed_at + iteration :] = [value + evaluate.offset]
        fit.gradient_norms[resumed_at + iteration :] = [gradient_norm]
        if monitor(fit):
            tao.setConvergedReason(PETSc.TAO.ConvergedReason.DIVERGED_USER)
        elif gradient_norm > tolerance and _is_stuck(fit):
            tao.setConvergedReason(PETSc.TAO.ConvergedReason.DIVERGED_LS_FAILURE)

    def vector(values: Array) -> PETSc.Vec:
        return PETSc.Vec().createWithArray(np.array(values), size=(len(values), None), comm=variables.comm)

    tao = PETSc.TAO().create(variables.comm)
    try:
        with petsc_options(_DEFAULT_OPTIONS, options or {}):
            tao.setType("bqnls" if variables.bounds else "lmvm")
            tao.setSolution(vector(fit.point))
            tao.setObjectiveGradient(evaluate, vector(fit.point))
            if variables.bounds:
                tao.setVariableBounds(*map(vector, variables.bounds))
            tao.setTolerances(gatol=tolerance, grtol=0.0, gttol=0.0)
            tao.setMaximumIterations(max(max_iterations - resumed_at, 1))
            tao.setMaximumFunctionEvaluations(50 * max_iterations + 50)
            tao.setMonitor(record)
            # Other processors round otherwise, and BFGS would amplify that until the peers part ways.
            tao.setUpdate(lambda tao, _: tao.getSolution().setArray(fit.point))
            tao.setFromOptions()
            tao.setUp()
            require_used(options or {})
            tao.solve()
        fit.status = _status(tao.getConvergedReason())
    finally:
        tao.destroy()
    return fit


def value_or_infinity(function: Callable[[Array], float], point: Array) -> float:
    try:
        return function(point)
    except SolveError:
        return math.inf


@contextmanager
def petsc_options(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, PETSc sees the options `given`, then those of PETSC_OPTIONS, then the `defaults`."""
    database = PETSc.Options()
    before = database.getAll()
    chosen = {name: value for name, value in defaults.items() if name not in before}
    # An option with no value is true, and unlike "true" it suits those that may name a viewer.
    chosen |= {name.lstrip("-"): None if value is True else value for name, value in given.items()}
    for name, value in chosen.items():
        database[name] = value
    try:
        yield
    except PETSc.Error as error:
        if error.__cause__:  # raised by a callback
            raise error.__cause__ from None
        if not given or error.ierr not in (56, 62, 63, 75, 86):  # PETSc's codes for arguments that it rejects
            raise
        cause = next((line for line in reversed(str(error).splitlines()) if line.strip()), "").partition("] ")[2]
        raise InputError(f"optimiser.petsc: PETSc refuses {dict(given)}: {cause}") from None
    finally:
        for name in chosen:
            del database[name]
            if name in before:
                database[name] = before[name]


def require_used(given: Mapping[str, Any], prefix: str = "") -> None:
    """For a solver that is set up, within `petsc_options`. The message leaves out a `prefix` that was added."""
    for name in (name.lstrip("-") for name in given):
        if not (PETSc.Options().used(name) or name.removeprefix(prefix) in _READ_AT_THE_END):
            raise InputError(
                f"optimiser.petsc.{name.removeprefix(prefix)} has no effect: it is misspelt, or is no option of the "
                "TAO solver that this job uses"
            )


class _Evaluator:
    """TAO's callback. It remembers the last point, for which the Armijo search asks twice."""

    def __init__(self, function: Function, comm: MPI.Comm, peers: MPI.Comm, fit: Fit) -> None:
        self._function, self._comm, self._peers, self._fit = function, comm, peers, fit
        self._point, self._reach = fit.point.copy(), _FIRST_STEP
        self._value, self._gradient = self._timed(self._point)
        # TAO sizes its first step by the objective's value, whose zero is arbitrary and may depend on the units.
        self.offset = self._value - 1.0

    def __call__(self, tao: PETSc.TAO, trial: PETSc.Vec, gradient: PETSc.Vec) -> float:
        point = self._agreed(trial)
        # A trial far beyond the steps so far may lead anywhere: make the search shorten it, at no cost.
        if self._distance(point) > self._reach:
            gradient.zeroEntries()
            return np.inf
        if self._comm.allreduce(not np.array_equal(point, self._point)):
            self._point = point
            try:
                self._value, self._gradient = self._timed(self._point)
            except SolveError:
                self._value, self._gradient = np.inf, np.zeros_like(self._point)
        gradient.array_w[:] = self._gradient
        return self._value - self.offset

    def accept(self, solution: PETSc.Vec) -> None:
        point = self._agreed(solution)
        self._reach = max(self._reach, _STEP_GROWTH * self._distance(point))
        self._fit.point = point

    def _agreed(self, vector: PETSc.Vec) -> Array:
        point = vector.array_r.copy()
        self._peers.Bcast(point)
        return point

    def _distance(self, point: Array) -> float:
        return math.sqrt(self._comm.allreduce(float(np.sum((point - self._fit.point) ** 2))))

    def _timed(self, point: Array) -> tuple[float, Array]:
        started = time.perf_counter()
        try:
            return self._peers.bcast(self._function(point))
        finally:
            self._fit.seconds.append(time.perf_counter() - started)


def _is_stuck(fit: Fit) -> bool:
    """Where rounding hides the gain, the Armijo search accepts steps that go nowhere, and would do so for ever."""
    objectives, norms = fit.objectives[-3:], fit.gradient_norms[-3:]
    return len(norms) == 3 and bool(
        np.ptp(objectives) <= 1e-9 * abs(objectives[0]) and np.ptp(norms) <= 1e-5 * norms[0]
    )


def _status(reason: int) -> Status:
    reasons = PETSc.TAO.ConvergedReason
    if reason > 0 and reason != reasons.CONVERGED_STEPTOL:
        return "converged"
    if reason == reasons.DIVERGED_USER:
        return "stopped"
    return "iteration limit" if reason in (reasons.DIVERGED_MAXITS, reasons.DIVERGED_MAXFCN) else "stalled"
