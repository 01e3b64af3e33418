"""Nonlinear least squares by TAO's Gauss–Newton method, with Levenberg–Marquardt damping and a line search."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import led_by_root
from parinv.inference.optimiser import Fit, Variables, petsc_options, require_used

_DEFAULT_OPTIONS = {
    "tao_brgn_regularization_type": "lm",
    # TAO would lower the damping after every step that gains, however far the line search had to shorten it.
    "tao_brgn_lm_downhill_lambda_change": 1.0,
    # The normal equations are small and far too ill-conditioned for conjugate gradients.
    "tao_brgn_mat_explicit": True,
    "tao_brgn_subsolver_tao_bnk_ksp_type": "preonly",
    "tao_brgn_subsolver_tao_bnk_pc_type": "lu",
    "tao_brgn_subsolver_tao_ls_type": "armijo",
}
_ITERATING = "tao_brgn_subsolver_"
_FIRST_DAMPING, _EASING, _STIFFENING = 1e-4, 0.2, 3.0
_UNKEPT = 100.0
"""A fit has stalled if it leaves a promised gain of so many times the least that counts."""
_FAILED = 1e60
"""The residuals where the model has no solution."""


class Residuals(NamedTuple):
    residuals: Array
    jacobian: Array

    @property
    def value(self) -> float:
        return 0.5 * float(self.residuals @ self.residuals)

    @property
    def gradient(self) -> Array:
        return self.residuals @ self.jacobian

    def joined(self, other: "Residuals") -> "Residuals":
        return Residuals(np.append(self.residuals, other.residuals), np.vstack([self.jacobian, other.jacobian]))


def gauss_newton(
    function: Callable[[Array], Residuals],
    variables: Variables,
    *,
    gain: float,
    negligible: float = 0.0,
    max_iterations: int = 500,
    options: Mapping[str, Any] | None = None,
    interrupted: Callable[[], bool] = lambda: False,
    peers: MPI.Comm = MPI.COMM_SELF,
) -> Fit:
    """Minimise half the sum of squares, until two steps in a row lower it by less than the share `gain` or by a
    `negligible` amount. The gradient is no guide: it need not vanish at a kink, and nearly does along a flat valley.
    The fit has "stalled" if the steps end although one variable alone promises far more.

    A trial point where `function` raises `SolveError` is backed off from; at the start, the error is passed on. The
    first of the `peers` takes the steps, and all evaluate `function`. The fit stops once any of them is `interrupted`.
    """
    solve = partial(_solve, variables, gain, negligible, max_iterations, _addressed(options or {}))
    return led_by_root(peers, solve, function, lambda: peers.allreduce(interrupted(), MPI.LOR))


def _addressed(options: Mapping[str, Any]) -> dict[str, Any]:
    """TAO's general options go to the inner solver, since the outer one takes no steps and would ignore them."""
    names = (name.lstrip("-") for name in options)
    addressed = (name if name.startswith("tao_brgn_") else _ITERATING + name for name in names)
    return dict(zip(addressed, options.values(), strict=True))


def _solve(
    variables: Variables,
    gain: float,
    negligible: float,
    max_iterations: int,
    options: Mapping[str, Any],
    function: Callable[[Array], Residuals],
    interrupted: Callable[[], bool],
) -> Fit:
    fit = Fit(variables.start.copy())
    evaluate = _Callbacks(function, fit)
    rows, columns = evaluate.latest.jacobian.shape
    reasons, damping, evaluations = PETSc.TAO.ConvergedReason, _FIRST_DAMPING, 1

    def record(solver: PETSc.TAO) -> None:
        nonlocal damping, evaluations
        trials, evaluations = len(fit.seconds) - evaluations, len(fit.seconds)
        damping = min(damping * (_EASING if trials == 1 else _STIFFENING ** min(trials, 8)), 1e3)
        tao.setBRGNRegularizerWeight(damping)
        iteration, value, gradient_norm, *_ = solver.getSolutionStatus()
        fit.point = solver.getSolution().array_r.copy()
        fit.objectives[iteration:], fit.gradient_norms[iteration:] = [value], [gradient_norm]
        if value <= negligible or (iteration >= 2 and fit.objectives[-3] - value <= 2 * (gain * value + negligible)):
            solver.setConvergedReason(reasons.CONVERGED_USER)
        elif 0 < iteration < max_iterations and interrupted():
            fit.status = "stopped"
            solver.setConvergedReason(reasons.CONVERGED_USER)

    def vector(values: Array) -> PETSc.Vec:
        return PETSc.Vec().createWithArray(np.array(values), comm=MPI.COMM_SELF)

    tao, jacobian = PETSc.TAO().create(MPI.COMM_SELF), PETSc.Mat().createDense((rows, columns), comm=MPI.COMM_SELF)
    try:
        jacobian.assemble()
        tao.setType("brgn")
        tao.setSolution(vector(fit.point))
        tao.setResidual(evaluate.residuals, vector(np.zeros(rows)))
        tao.setJacobianResidual(evaluate.jacobian, jacobian, jacobian)
        if variables.bounds:
            tao.setVariableBounds(*map(vector, variables.bounds))
        tao.setTolerances(gatol=0.0, grtol=0.0, gttol=0.0)
        tao.setMaximumIterations(max_iterations)
        tao.setMaximumFunctionEvaluations(50 * max_iterations + 50)
        with petsc_options(_DEFAULT_OPTIONS, options):
            tao.setFromOptions()
            tao.setUp()
            require_used(options, _ITERATING)
            solver = tao.getBRGNSubsolver()
            solver.setMonitor(record)
            tao.solve()
        if solver.getConvergedReason() in (reasons.DIVERGED_MAXITS, reasons.DIVERGED_MAXFCN):
            fit.status = "iteration limit"
        elif fit.status != "stopped":
            # Steps also gain nothing where the Jacobian is wrong, or at a cliff. At a minimum it promises nothing.
            last = evaluate.at(solver.getSolution())
            is_minimum = _promised(last, fit.point, variables) <= _UNKEPT * (gain * last.value + negligible)
            ended = solver.getConvergedReason() > 0 or solver.getConvergedReason() == reasons.DIVERGED_LS_FAILURE
            fit.status = "converged" if ended and is_minimum else "stalled"
    finally:
        tao.destroy()
        jacobian.destroy()
    return fit


def _promised(last: Residuals, point: Array, variables: Variables) -> float:
    """The most that the linearisation would gain by moving one variable within its bounds."""
    low, high = variables.bounds or (-np.inf, np.inf)
    curvatures = np.maximum((last.jacobian**2).sum(axis=0), np.finfo(float).tiny)
    steps = np.clip(-last.gradient / curvatures, low - point, high - point)
    return float((-steps * (last.gradient + curvatures * steps / 2)).max())


class _Callbacks:
    """TAO's two callbacks, served by one evaluation."""

    def __init__(self, function: Callable[[Array], Residuals], fit: Fit) -> None:
        self._function, self._fit, self._point = function, fit, fit.point.copy()
        self.latest = self._timed()

    def residuals(self, tao: PETSc.TAO, point: PETSc.Vec, out: PETSc.Vec) -> None:
        out.array_w[:] = self.at(point).residuals

    def jacobian(self, tao: PETSc.TAO, point: PETSc.Vec, out: PETSc.Mat, _: PETSc.Mat) -> None:
        out.setValues(*map(range, out.getSize()), self.at(point).jacobian)
        out.assemble()

    def at(self, point: PETSc.Vec) -> Residuals:
        if not np.array_equal(point.array_r, self._point):
            self._point = point.array_r.copy()
            try:
                self.latest = self._timed()
            except SolveError:
                self.latest = Residuals(np.full_like(self.latest.residuals, _FAILED), 0 * self.latest.jacobian)
        return self.latest

    def _timed(self) -> Residuals:
        started = time.perf_counter()
        try:
            return self._function(self._point)
        finally:
            self._fit.seconds.append(time.perf_counter() - started)
