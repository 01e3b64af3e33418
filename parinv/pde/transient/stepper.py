"""Any equation in time by implicit steps, and their discrete adjoint.

The scheme is Alexander's two-stage SDIRK: of second order, L-stable, and with no memory of earlier steps, so that a
stress may jump between any two. Each stage solves residual(u) + shift × (storage(u) − target) = 0.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from parinv.base import cache
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.algebra import multiply
from parinv.pde.newton import NewtonSystem
from parinv.pde.transient.drives import Drives, added

_GAMMA = 1 - math.sqrt(0.5)
_AHEAD = (1 - _GAMMA) / _GAMMA
"""The second stage's target is the storage before the step, plus so many times what the first stage added."""
_GROWTH, _RUN_UP = 0.3, 8
"""A step may be that share of the time since the drives last changed; a ladder of them starts so many times early."""
_MANY = 200
"""Changes, each of which is then small beside the sum of those before."""


class Step(NamedTuple):
    length: float
    moment: Array
    """Of the drives."""


def step_times(times: Array, changes: Array, substeps: int | None) -> Array:
    """From the first change to the last of the `times`. Steps start short after each change, and then grow."""
    changes = changes[changes < times[-1]]
    nodes, substeps = [changes[:1]], substeps or (2 if len(changes) > _MANY else 4)
    for start, end in zip(changes, np.append(changes[1:], times[-1]), strict=False):
        inside = times[np.searchsorted(times, start, "right") : np.searchsorted(times, end)] - start
        first = max(inside[0], np.diff(inside).min(initial=inside[0]) / 4) / _RUN_UP if len(inside) else end - start
        ladder = [0.0]
        while ladder[-1] < (end - start) * (1 - 1e-9):
            ladder.append(ladder[-1] + max(first, _GROWTH * ladder[-1]) / substeps)
        nodes += [start + np.array(ladder[1:-1]) * (end - start) / ladder[-1], [end]]
    return np.concatenate(nodes) if len(changes) else times[-1:]


class Stepper:
    """The group works by itself."""

    def __init__(self, system: NewtonSystem, drives: Drives, is_rough: bool = False) -> None:
        self._is_rough = is_rough
        self._system, self._forms, self._drives = system, system.forms, drives
        self._assemble_storage = self._forms.assembler(self._forms.storage)
        self.room = max(int(cache.BUDGET * self._forms.domain.comm.size / (16 * self._forms.space.dim())), 1)
        """How many steps' states are kept. The adjoint takes the others again, from a few states between."""

    def steady(self, values: Values) -> Array:
        self._assign(values, self._drives.before)
        self._system.start = self._system.solve()
        return self._system.start[0]

    def stages(self, values: Values, state: Array, steps: list[Step], moment: Array) -> Iterator[tuple[Array, Array]]:
        """The two states of each step in turn, from a state at that moment. The forms are left at the second."""
        self._assign(values, moment)
        stored, length = self._stored(state), 0.0
        for step in steps:
            self._assign(values, step.moment)
            if not math.isclose(step.length, length, rel_tol=0.3):
                self._system.afresh()
                length = step.length
            first = self._stage(step, state, stored)
            state = self._stage(step, first, stored + _AHEAD * (self._stored(first) - stored))
            stored = self._stored(state)
            yield first, state

    def gradients(
        self, values: Values, start: Array, steps: list[Step], kept: list[tuple[Array, Array]], loads_at: Any
    ) -> dict[str, Array]:
        """Of the sum of loads · state over the steady `start` and the ends of the steps. Each row of loads gives one.

        `kept` has the stages of all steps, or of none.
        """
        total: dict[str, Array] = {}
        carried = np.zeros_like(loads_at(0))
        for number, (first, second) in self._backwards(values, start, steps, range(len(steps)), kept):
            step = steps[number]
            of_second, target = self._adjoint(values, step, second, loads_at(number + 1), carried)
            of_first, carried = self._adjoint(values, step, first, 0.0, _AHEAD * target)
            total, carried = added(total, of_second, of_first), carried + (1 - _AHEAD) * target
        return added(total, self._adjoint(values, Step(math.inf, self._drives.before), start, loads_at(0), carried)[0])

    def _backwards(
        self, values: Values, state: Array, steps: list[Step], span: range, kept: list[tuple[Array, Array]]
    ) -> Iterator[tuple[int, tuple[Array, Array]]]:
        """By halves, until they fit."""
        moment = steps[span.start - 1].moment if span.start else self._drives.before
        if len(span) <= self.room:
            kept = kept or list(self.stages(values, state, steps[span.start : span.stop], moment))
            yield from zip(reversed(span), reversed(kept), strict=True)
            return
        earlier, later, middle = span[: len(span) // 2], span[len(span) // 2 :], state
        for stages in self.stages(values, state, steps[earlier.start : earlier.stop], moment):
            middle = stages[1]
        yield from self._backwards(values, middle, steps, later, [])
        yield from self._backwards(values, state, steps, earlier, [])

    def _stage(self, step: Step, near: Array, target: Array) -> Array:
        with self._shifted(step) as shift:
            self._forms.carried = shift * target
            try:
                return self._system.solve(near[None], self._is_rough)[0]
            except SolveError:
                raise SolveError("Newton's method found no solution for a time step; raise solver.substeps") from None

    def _adjoint(
        self, values: Values, step: Step, state: Array, loads: Array | float, of_storage: Array
    ) -> tuple[dict[str, Array], Array]:
        """From the cotangents of a stage's state and of its storage: its gradients, and the cotangent of its target."""
        forms, [operator] = self._forms, self._system.operators
        joined = self._assign(values, step.moment)
        with self._shifted(step) as shift:
            forms.move_to(state, 0)
            operator.update()
            loads = loads + multiply(self._assemble_mass().petscmat, of_storage, transpose=True)
            adjoints = operator.adjoints(loads)
            with self._system.timings.phase("contraction"):
                own = by_name(forms.names, joined, operator.sensitivities(loads, adjoints))
                stored = np.hstack(forms.in_unknowns(self._storage_slopes(-of_storage)))
        total = added(own, by_name(list(forms.unknowns), joined, stored))
        return self._drives.pulled_back(total, step.moment), shift * adjoints

    @contextmanager
    def _shifted(self, step: Step) -> Iterator[float]:
        """Others that share the forms take them to be steady."""
        self._forms.shift.assign(shift := 1 / (_GAMMA * step.length))
        try:
            yield shift
        finally:
            self._forms.shift.assign(0.0)
            self._forms.carried = np.zeros(self._forms.size)

    def _assign(self, values: Values, moment: Array) -> Values:
        self._forms.assign(parameters_of(self._forms.names, joined := self._drives.joined(values, moment)))
        self._forms.random.dat.data_wo[:] = 0.0
        return joined

    def _stored(self, state: Array) -> Array:
        self._forms.move_to(state, 0)
        return self._assemble_storage().dat.data_ro.flatten()

    @cached_property
    def _assemble_mass(self) -> Any:
        return self._forms.assembler(self._forms.mass, mat_type="aij")

    @cached_property
    def _storage_slopes(self) -> Any:
        return self._forms.slopes_of(self._forms.storage)
