"""Consistent initial values, steady states, and the modes about them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.optimize import least_squares
from scipy.sparse.linalg import splu

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics.kernels import Kernels, Linearised
from parinv.dynamics.system import Expression, Part, System

_AT_REST, _SINGULAR = 1e-13, 1e-12
_NEWTON_STEPS, _PATIENT_STEPS = 12, 200
"""Toward a multiple root, such as rest under a quadratic drag, each step only takes a share off the error."""
_BALANCINGS = 100
_DENSE = 300
"""The most constraints that are solved as a dense matrix."""
_COLUMNS = 256


@dataclass(frozen=True)
class Start:
    """The algebraic variables satisfy their constraints, and each state has its `given` value or else is at rest."""

    given: Mapping[str, Expression] = field(default_factory=dict)
    """Numbers, or expressions in the parameters and the constants."""
    guesses: Mapping[str, float] = field(default_factory=dict)
    """Where the search for the other unknowns begins."""

    def solve(self, kernels: Kernels, parameters: Array, series: Sequence[float]) -> tuple[Array, Array]:
        """The point at time 0 with the series at these values, and the Jacobian of its states in the parameters."""
        system = kernels.system
        size, states = len(system.unknowns), len(system.states)
        guesses = [self.guesses.get(name, 0.0) for name in system.unknowns]
        point = np.concatenate([guesses, parameters, series, [0.0]])
        slopes = np.zeros((size, len(parameters)))
        formulas = {}
        for row, name in enumerate(system.states):
            if getattr(value := self.given.get(name), "free_symbols", None):
                formulas[row] = value
            elif value is not None:
                point[row] = float(value)
        if formulas:
            rows = list(formulas)
            point[rows], slopes[rows] = _values_and_slopes(formulas, system, parameters)
        free = np.flatnonzero([row >= states or name not in self.given for row, name in enumerate(system.unknowns)])
        point = self._root(kernels, point, free)
        if (free < states).any():
            jacobian = kernels.linearised(point).jacobian.toarray()[free]
            slopes[free] = -_least_change(jacobian[:, free], kernels.parameter_slopes(point)[free] + jacobian @ slopes)
        return point, slopes

    def _root(self, kernels: Kernels, point: Array, free: NDArray[np.intp]) -> Array:
        """Newton's method first, because it stays nearest the guess where the solution is not unique."""
        system = kernels.system
        is_free = np.bincount(free, minlength=len(point)) > 0
        inside = is_free[kernels.pattern[:, 0]] & is_free[kernels.columns]

        def placed(values: Array) -> Array:
            moved = point.copy()
            moved[free] = values
            return moved

        def at(values: Array) -> Linearised:
            return kernels.linearised(placed(values))

        def slopes(equations: Linearised) -> Array:
            return equations.jacobian[free][:, free].toarray()

        def change(equations: Linearised, residuals: Array) -> Array:
            if len(free) > _DENSE and free[0] >= len(system.states):
                with suppress(RuntimeError):  # singular
                    return splu(equations.jacobian[free][:, free].tocsc()).solve(residuals)
            return _least_change(slopes(equations), residuals[:, None])[:, 0]

        def newton(values: Array, steps: int = _NEWTON_STEPS) -> Array | None:
            for _ in range(steps):
                equations = at(values)
                residuals = equations.values[free]
                if not (np.isfinite(residuals).all() and np.isfinite(equations.jacobian.data[inside]).all()):
                    break
                allowed = _AT_REST * equations.sizes[free] + 1e-40
                if (np.abs(residuals) <= allowed).all():
                    return values
                # Rounding is not chased. It would stir the unknowns that rest at zero, whose equations allow none.
                residuals[np.abs(residuals) <= allowed / 10] = 0.0
                values = values - change(equations, residuals)
            return None

        def searched(values: Array) -> Array | None:
            with np.errstate(all="ignore"), suppress(ValueError, np.linalg.LinAlgError):  # values that are not finite
                near = least_squares(lambda x: at(x).values[free], values, lambda x: slopes(at(x)), x_scale="jac")
                return newton(near.x)
            return None

        def patient(values: Array) -> Array | None:
            return newton(values, _PATIENT_STEPS)

        unguessed = np.array([system.unknowns[row] not in self.guesses for row in free], dtype=bool)
        guesses = point[free], np.where(unguessed, 1.0, point[free])
        for guess, method in (*product(guesses, (newton, searched)), *product(guesses, [patient])):
            if (root := method(guess)) is not None:
                return placed(root)
        sought = "steady state" if (free < len(system.states)).any() else "solution of the constraints at the start"
        raise SolveError(f"no {sought} was found; give closer values in model.initial")


def modes(kernels: Kernels, point: Array, without: Collection[str] = ()) -> NDArray[np.complex128]:
    """The eigenvalues of the system linearised at `point`, the least damped first. The states `without` stay put."""
    jacobian, names = _moving(kernels, point, without)
    states = len(names)
    rates = jacobian[:states, :states].toarray(order="F")
    try:
        if jacobian.shape[0] > states:
            constraints = splu(jacobian[states:, states:])
            for first in range(0, states, _COLUMNS):
                columns = slice(first, min(first + _COLUMNS, states))
                rates[:, columns] -= jacobian[:states, states:] @ constraints.solve(
                    jacobian[states:, columns].toarray()
                )
        values = linalg.eigvals(rates, overwrite_a=True)
    except (RuntimeError, ValueError):  # singular, or not finite
        raise SolveError("the equations cannot be linearised there: the constraints are singular") from None
    return np.sort_complex(values)[::-1]


def participation(kernels: Kernels, point: Array, mode: complex, without: Collection[str] = ()) -> dict[str, float]:
    """Each state's share in one of the `modes`: the product of its left and right eigenvectors, scaled to sum to 1."""
    jacobian, names = _moving(kernels, point, without)
    is_state = np.arange(jacobian.shape[0]) < len(names)
    # Inverse iteration, from just beside the mode so that the matrix is not singular.
    factors = splu((jacobian - sparse.diags_array(complex(mode) * (1 + 1e-7) * is_state)).tocsc())
    left = right = np.cos(np.arange(len(is_state))).astype(complex)
    for _ in range(3):
        left, right = factors.solve(is_state * left, "T"), factors.solve(is_state * right)
        left, right = left / np.abs(left).max(), right / np.abs(right).max()
    shares = np.abs(left * right)[is_state]
    return dict(zip(names, (shares / shares.sum()).tolist(), strict=True))


def _moving(kernels: Kernels, point: Array, without: Collection[str]) -> tuple[sparse.csc_array, list[str]]:
    """The Jacobian less these states, and the names of the others."""
    kept = ~np.isin(kernels.system.unknowns, list(without))
    return kernels.linearised(point).jacobian[kept][:, kept].tocsc(), list(compress(kernels.system.states, kept))


def _values_and_slopes(formulas: Mapping[int, Expression], system: System, parameters: Array) -> tuple[Array, Array]:
    """Of the initial values of these states."""
    kernels = _compiled(tuple(formulas.values()), tuple(system.parameters), tuple(system.constants.items()))
    point = np.concatenate([np.zeros(len(formulas)), parameters, [0.0]])
    values, slopes = kernels.linearised(point).values, kernels.parameter_slopes(point)
    if rows := list(compress(formulas, ~np.isfinite(values + slopes.sum(axis=1)))):
        raise SolveError(f"the initial value of {system.states[rows[0]]}, or its derivative, is not a finite number")
    return values, slopes


@lru_cache(64)
def _compiled(
    formulas: tuple[Expression, ...], parameters: tuple[str, ...], constants: tuple[tuple[str, float], ...]
) -> Kernels:
    """As the rates of a system of their own. A machine's state of rest would take SymPy seconds to evaluate."""
    rates = {f"initial {row}": formula for row, formula in enumerate(formulas)}
    return Kernels(System([Part(rates)], list(rates), parameters=parameters, constants=dict(constants)))


def _least_change(matrix: Array, right: Array) -> Array:
    """The shortest solution. A system with a symmetry, such as a grid's common angle, has many."""
    rows = _inverse(np.abs(matrix).max(axis=1, keepdims=True))
    solution, _, rank, _ = np.linalg.lstsq(rows * matrix, rows * right, rcond=_SINGULAR)
    if rank == len(matrix):
        return solution
    # It may only look singular, because its unknowns have very different units.
    sizes = np.abs(matrix)
    for _ in range(_BALANCINGS):
        columns = _inverse(sizes.T @ rows)
        rows = _inverse(sizes @ columns)
    balanced, _, true_rank, _ = np.linalg.lstsq(rows * matrix * columns.T, rows * right, rcond=_SINGULAR)
    return columns * balanced if true_rank > rank else solution


def _inverse(sizes: Array) -> Array:
    return 1 / np.where(sizes > 0, sizes, 1.0)
