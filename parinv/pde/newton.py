"""Any equation, by a Newton solve and an adjoint solve for each scenario."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from itertools import pairwise
from typing import NamedTuple, Self

import firedrake as fd
import numpy as np

from parinv.base.cache import Cache
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout, summed
from parinv.base.randomness import Stream
from parinv.base.timing import Timings
from parinv.pde.algebra import Method
from parinv.pde.forcing import RandomField
from parinv.pde.forms import Forms
from parinv.pde.instruments import Instruments
from parinv.pde.operator import Operator

_TOLERANCE, _ROUNDING = 1e-12, 1e-8
"""Of the last step, against the state: so small that its start leaves no trace; and the most that may be noise."""
_QUICK = 0.4
"""A factorisation is kept while each step is at most this share of the one before."""
_ROUGHLY = 1e-4
"""Against the state's spread. It serves where no gradient is taken, and draws differ by far more."""
_MOST_FACTORISATIONS, _MOST_STRIDES, _LEAST_STRIDE = 12, 100, 1e-6


class Slopes(NamedTuple):
    """Of some readings, a row for each."""

    variables: Array
    mean_forcing: Array
    """In a factor on it, which is therefore its effect."""
    rises: Array
    """Of each fixed boundary."""


def slopes_at(forms: Forms, operators: Sequence[Operator], solutions: Array, loads: Sequence[Array]) -> Slopes:
    """Each of these has an entry for each case."""
    parts = []
    for case, (operator, solution, own) in enumerate(zip(operators, solutions, loads, strict=True)):
        forms.move_to(solution, case)
        adjoints = operator.adjoints(own)
        parts.append(
            (operator.sensitivities(own, adjoints), forms.effects_of_mean(adjoints), operator.rises(own, adjoints))
        )
    return Slopes(*(np.sum(each, axis=0) for each in zip(*parts, strict=True)))


class NewtonSystem:
    """Solves for the parameters and the forcing that its forms hold. Solutions have a row for each case."""

    def __init__(self, forms: Forms, method: Method = "direct", timings: Timings | None = None) -> None:
        self.forms, self.timings = forms, timings or Timings()
        self.operators = [Operator(forms, method, self.timings) for _ in range(forms.equation.cases)]
        guess = fd.Function(forms.space)
        if forms.equation.guess is not None:
            guess.interpolate(fd.as_ufl(forms.equation.guess))
        self._guess = guess.dat.data_ro.flatten()
        self.start: Array | None = None
        """Solutions to start from, where there are no nearer ones."""

    def solve(self, start: Array | None = None, is_rough: bool = False) -> Array:
        start, cases = self.start if start is None else start, range(len(self.operators))
        return np.array([self._solved(n, None if start is None else start[n], is_rough) for n in cases])

    def afresh(self) -> None:
        """Rough solves that follow do not depend on earlier ones, and so not on which group has which draws."""
        for operator in self.operators:
            operator.is_factored = False

    def linearise(self, solutions: Array) -> None:
        for case, (operator, solution) in enumerate(zip(self.operators, solutions, strict=True)):
            self.forms.move_to(solution, case)
            operator.update()

    def gradient(self, solutions: Array, loads: Sequence[Array]) -> Array:
        """`loads` has a block of one row for each case."""
        forms, total = self.forms, 0.0
        for case, (operator, solution, load) in enumerate(zip(self.operators, solutions, loads, strict=True)):
            forms.move_to(solution, case)
            operator.update()
            adjoint = operator.adjoints(load)
            with self.timings.phase("contraction"):
                total += operator.sensitivities(load, adjoint)[0]
        return np.asarray(total)

    def states(self, parameters: Array, coefficients: Array, is_rough: bool = False) -> Array:
        """Solutions for each row of the coefficients of the forms' forcing, as (cases, rows, entries)."""
        self.forms.assign(parameters)
        if is_rough:
            self.afresh()
        states: list[Array] = []
        for field in self.forms.forcing.fields(coefficients):
            self.forms.random.dat.data_wo[:] = field
            states.append(self.solve(states[0] if states else None, is_rough))
        return np.stack(states, axis=1)

    modelled = states

    @contextmanager
    def linearised(self, parameters: Array, coefficients: Array) -> Iterator[Callable[[Sequence[Array]], Slopes]]:
        """At the state under that forcing. It gives a function from the loads of readings to their slopes."""
        self.linearise(solutions := self.states(parameters, coefficients[None])[:, 0])
        yield lambda loads: slopes_at(self.forms, self.operators, solutions, loads)

    def _solved(self, case: int, near: Array | None, is_rough: bool) -> Array:
        if near is not None:
            with suppress(SolveError):
                return self._continued(case, near[: self.forms.size], is_rough)
        self.operators[case].is_factored = False
        return self._continued(case, self._guess, is_rough)

    def _continued(self, case: int, start: Array, is_rough: bool) -> Array:
        """Where Newton's method fails, the residual of the start is taken away in shorter strides."""
        forms, state = self.forms, start.copy()
        state[forms.boundaries.entries] = forms.boundaries.values()
        first, left, stride = self._residual(state, case), 1.0, 1.0
        for _ in range(_MOST_STRIDES):
            goal = max(left - stride, 0.0)
            try:
                state = self._newton(case, state, left * first, goal * first, is_rough or goal > 0)
            except SolveError:
                self.operators[case].is_factored, stride = False, (left - goal) / 4
                if stride < _LEAST_STRIDE:
                    break
                forms.move_to(state, case)
                continue
            forms.move_to(state, case)
            if not goal:
                return forms.solution()
            left, stride = goal, 2 * stride
        raise SolveError("Newton's method found no solution; give the equation a better `guess`, or a weaker forcing")

    def _newton(self, case: int, state: Array, residual: Array, goal: Array, is_rough: bool) -> Array:
        """From the forms' state. It goes on with the factorisation that it has, for as long as that is quick."""
        operator, fresh = self.operators[case], list[float]()
        steps = [self._step(operator, residual - goal)] if operator.is_factored else []
        while True:
            if is_fresh := not steps:
                operator.update()
                steps = [self._step(operator, residual - goal)]
                fresh.append(self._length(steps[0]))
                if len(fresh) > _MOST_FACTORISATIONS or not fresh[-1] <= 2 * fresh[0]:
                    raise SolveError("Newton's method diverges")
            length, size = self._length(steps[-1]), self._length(state)
            if length <= max(_TOLERANCE * size, _ROUGHLY * self._spread(state) if is_rough else 0.0) < math.inf:
                return state + steps[-1]
            share = self.forms.exchanges.safe_share(steps[-1]) if self.forms.exchanges else 1.0
            trial_residual = self._residual(trial := state + share * steps[-1], case)
            following = self._by_broyden(self._step(operator, trial_residual - goal), steps)
            ratio = self._length(following) / length
            if is_fresh and ratio > _QUICK and length <= _ROUNDING * size:
                return trial
            if is_fresh or ratio < 1:
                state, residual = trial, trial_residual
            else:
                self.forms.move_to(state, case)
            steps = [*steps, following] if ratio <= _QUICK and share == 1 else []

    def _by_broyden(self, step: Array, earlier: Sequence[Array]) -> Array:
        """It corrects the step of an old factorisation by what the steps since then have shown."""
        with np.errstate(all="ignore"):
            for before, after in pairwise(earlier):
                step = step + self._dot(step, before) / self._dot(before, before) * after
            return step / (1 - np.minimum(self._dot(step, earlier[-1]) / self._dot(earlier[-1], earlier[-1]), 0.9))

    def _residual(self, state: Array, case: int) -> Array:
        with self.timings.phase("assembly"), np.errstate(all="ignore"):
            self.forms.move_to(state, case)
            return self.forms.imbalance()

    def _step(self, operator: Operator, residual: Array) -> Array:
        return operator.steps(-residual[None])[0] if math.isfinite(self._length(residual)) else residual

    def _length(self, vector: Array) -> float:
        with np.errstate(all="ignore"):
            return math.sqrt(self._dot(vector, vector))

    def _spread(self, state: Array) -> float:
        return self._length(state - self._dot(state, np.ones(len(state))) / self.forms.space.dim())

    def _dot(self, first: Array, second: Array) -> float:
        return summed(self.forms.domain.comm, np.array([first @ second]))[0]


class NewtonPath:
    """A scenario starts from its last solution, which leaves no trace in the next."""

    name = "newton"
    block_size = 64

    def __init__(
        self, system: NewtonSystem, forcing: RandomField, sensors: Instruments, stream: Stream, layout: Layout
    ) -> None:
        self.system, self.sensors, self.stream, self.layout = system, sensors, stream, layout
        self.forcing, self.modes = forcing, forcing.modes
        self.states = Cache[tuple[object, Array]]()
        """Each scenario's last, with the parameters that it solves."""

    def at(self, parameters: Array) -> "_ByNewton":
        return _ByNewton(self, parameters.copy())

    def alone(self) -> Self:
        other = copy(self)
        other.layout = self.layout.alone()
        return other


class _ByNewton:
    def __init__(self, path: NewtonPath, parameters: Array) -> None:
        self._path, self._system, self._forcing = path, path.system, path.forcing
        self._parameters, self._statistics = self._forcing.split(parameters)
        self._gradient = np.zeros(len(self._parameters))

    def forward(self, scenarios: range) -> Array:
        return self._path.sensors.read(np.stack(list(self._solved(scenarios)), axis=1))

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        for solutions, weights in zip(self._solved(scenarios), cotangent, strict=True):
            self._gradient += self._system.gradient(solutions, self._path.sensors.spread(weights[None]))

    def gradient(self) -> Array:
        return np.append(self._gradient, np.zeros(len(self._statistics)))

    def _solved(self, scenarios: range) -> Iterator[Array]:
        """Each scenario's solutions in turn, with its forcing and these parameters in the forms."""
        path, system, forms = self._path, self._system, self._system.forms
        forms.assign(self._parameters)
        draws = path.stream.normal(scenarios, path.modes)
        fields = self._forcing.fields(draws * self._forcing.amplitudes(self._statistics))
        size = 8 * forms.equation.cases * forms.space.dim() / forms.domain.comm.size
        for scenario, field in zip(scenarios, fields, strict=True):
            forms.random.dat.data_wo[:] = field
            solves, solutions = path.states.get(scenario) or (None, None)
            if solutions is None or solves is not self._parameters:
                try:
                    solutions = system.solve(solutions)
                except SolveError as error:
                    raise SolveError(f"scenario {scenario + 1}: {error}") from None
                path.states.offer(scenario, (self._parameters, solutions), size)
            yield solutions
