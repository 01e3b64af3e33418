"""Paths of a compiled system, with the exact derivatives of the discrete scheme."""

import ctypes
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import splu

from parinv.base.chain import Array
from parinv.base.errors import InputError, ParinvError, SolveError
from parinv.dynamics.elimination import Elimination
from parinv.dynamics.kernels import Kernels, aligned, compiled, packaged, record
from parinv.dynamics.switches import switched
from parinv.dynamics.timeline import Timeline

_TR, _BDF = 1 - math.sqrt(2) / 2, math.sqrt(2) / 4
SCHEMES: dict[str, list[list[float]]] = {
    "backward-euler": [[0, 1]],
    "trapezoid": [[1 / 2, 1 / 2]],
    "tr-bdf2": [[_TR, _TR, 0], [_BDF, _BDF, _TR]],
    "euler": [[1, 0]],
    "rk4": [[1 / 2, 0, 0, 0, 0], [0, 1 / 2, 0, 0, 0], [0, 0, 1, 0, 0], [1 / 6, 1 / 3, 1 / 3, 1 / 6, 0]],
}
"""For each stage after the step's start, the weights of all stages' rates. The last stage is the step's end."""
ORDERS = {"backward-euler": 1, "euler": 1, "trapezoid": 2, "tr-bdf2": 2, "rk4": 4}

_RESCUE = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_double)] * 3, ctypes.c_int, ctypes.c_int)
_VARIANTS = ("", "_push", "_pull", "_push_parameters", "_pull_parameters")


@dataclass(frozen=True)
class Paths:
    """What is integrated. Each array is shared by all paths, or has a first axis with a row for each."""

    timeline: Timeline
    initial: ArrayLike
    """The unknowns at the start. The algebraic ones are guesses, and are solved for."""
    parameters: ArrayLike = ()
    series: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Each input at every time of the timeline."""
    first: int = 0
    """The number of the first path, for messages."""
    noun: str = "scenario"


class Tape(NamedTuple):
    """The unknowns at every `spacing`-th step. The adjoint recomputes the steps between."""

    spacing: int
    marks: Array


class Integrated(NamedTuple):
    outputs: Array
    """Path, sample, output."""
    tangents: Array
    """Path, direction, sample, output."""
    tape: Tape | None


class Integrator:
    """`typical` is a point like those that the paths will visit. It guides the choice of pivots, and so only speed."""

    def __init__(self, kernels: Kernels, scheme: str, typical: Array) -> None:
        if scheme not in SCHEMES:
            raise InputError(f"unknown scheme '{scheme}'; the schemes are {', '.join(SCHEMES)}")
        self.kernels, self.system, self.scheme = kernels, kernels.system, scheme
        self.rescues = 0
        """How many linear systems the fixed order could not solve, and a pivoting solver was asked to."""
        weights = np.array(SCHEMES[scheme], dtype=float)
        self._tableau = np.vstack([np.zeros(weights.shape[1]), weights])
        self._implicit = bool(self.system.algebraic or self._tableau.diagonal().any())
        self._stepped = Kernels(with_events) if (with_events := switched(self.system)) else kernels
        """What the C integrates. If there are switches, it has more states and parameters than the system."""
        slots = {name: slot for slot, name in enumerate(self._stepped.system.variables)}
        self._own = [slots[name] for name in (*self.system.unknowns, *self.system.parameters)]
        self._varied = len(self._stepped.system.unknowns) + len(self._stepped.system.parameters)
        sources = "stage.h", "steps.h", *(("pieces.h", "events.h") if with_events else ["smooth.h"]), "integrator.c"
        self._library = compiled("".join(map(packaged, sources)))
        values = dict(zip(self.system.variables, typical, strict=True))
        self._model = self._describe(np.array([values.get(name, 1.0) for name in slots]))

    def run(self, paths: Paths, directions: ArrayLike | None = None, spacing: int | None = None) -> Integrated:
        """The outputs, with their tangents and a tape if asked. A path with no solution raises `SolveError`.

        `directions` is ([path,] direction, unknown or parameter): changes of the initial unknowns and the parameters.
        """
        system = self.system
        varied = len(system.unknowns) + len(system.parameters)
        seeds = np.zeros((0, varied)) if directions is None else np.asarray(directions, dtype=float)
        if seeds.ndim not in (2, 3) or seeds.shape[-1] != varied:
            raise InputError(f"directions of shape {seeds.shape} do not vary the {varied} unknowns and parameters")
        count = self._count(paths, len(seeds) if seeds.ndim == 3 else 1)
        shape = len(paths.timeline.sampled), len(system.outputs)
        outputs, tangents = np.empty((count, *shape)), np.empty((count, seeds.shape[-2], *shape))
        tape = Tape(spacing, aligned(self.tape_bytes(count, paths.timeline.steps, spacing) // 8)) if spacing else None
        seed_rows = _shared(self._widened(seeds).reshape(len(seeds) if seeds.ndim == 3 else 1, -1))
        self._call("forward", paths, count, tape, outputs, seeds.shape[-2], record(*seed_rows), tangents)
        return Integrated(outputs, tangents, tape)

    def pull_back(self, paths: Paths, cotangent: Array, tape: Tape | None = None) -> Array:
        """For each path, the gradient of Σ cotangent × outputs in its initial unknowns and the parameters.

        Without the `tape` of an earlier run, one is made.
        """
        timeline, system = paths.timeline, self.system
        count = self._count(paths)
        if cotangent.shape != (count, len(timeline.sampled), len(system.outputs)):
            raise InputError(f"a cotangent of shape {cotangent.shape} does not match the outputs")
        tape = tape or self.run(paths, spacing=self.spacing(count, timeline.steps, 2**28)).tape
        assert tape and tape.marks.nbytes == self.tape_bytes(count, timeline.steps, tape.spacing)
        gradients = np.empty((count, self._varied))
        self._call("backward", paths, count, tape, record(*_shared(cotangent.reshape(count, -1))), gradients)
        return gradients.take(self._own, axis=1)

    def tape_bytes(self, count: int, steps: int, spacing: int) -> int:
        lanes = self.kernels.lanes
        return 8 * math.ceil(count / lanes) * lanes * (steps // spacing + 1) * len(self._stepped.system.unknowns)

    def spacing(self, count: int, steps: int, budget: float) -> int:
        """Every step if the tape fits in `budget` bytes. Otherwise the spacing for which the tape, with the stretch
        that is recomputed for one pack of lanes, is smallest."""
        if self.tape_bytes(count, steps, 1) <= budget:
            return 1
        return max(min(math.isqrt(steps * math.ceil(count / self.kernels.lanes)), steps), 1)

    def _count(self, paths: Paths, others: int = 1) -> int:
        """How many paths there are. The C trusts these shapes."""
        system, times = self.system, len(paths.timeline.times)
        if missing := [name for name in system.series if name not in paths.series]:
            raise InputError(f"the input '{missing[0]}' has no values")
        arrays = [
            ("initial", paths.initial, len(system.unknowns)),
            ("parameters", paths.parameters, len(system.parameters)),
            *((name, paths.series[name], times) for name in system.series),
        ]
        count = max(others, *(len(np.atleast_2d(array)) for _, array, _ in arrays))
        for name, array, length in arrays:
            if np.atleast_2d(array).shape not in ((1, length), (count, length)) or others not in (1, count):
                raise InputError(f"{name} has shape {np.shape(array)}, for {count} path(s) of {length} value(s) each")
        return count

    def _widened(self, values: Array) -> Array:
        """From the system's unknowns and parameters, along the last axis, to those that the C holds."""
        widened = np.zeros((*values.shape[:-1], self._varied))
        widened[..., self._own] = values
        return widened

    def _call(self, function: str, paths: Paths, count: int, tape: Tape | None, *arguments: Any) -> None:
        timeline = paths.timeline
        given = [np.atleast_2d(paths.initial), np.atleast_2d(paths.parameters)]
        start = np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in given])
        failures = np.full(count, -1)
        task = record(
            *(len(self._tableau) - 1, self._tableau, self._tableau.sum(axis=1).round(15)),
            *(timeline.steps, len(timeline.sampled)),
            np.ascontiguousarray(timeline.times, dtype=float),
            np.ascontiguousarray(timeline.sampled, dtype=np.int64),
            *(count, record(*_shared(self._widened(start)))),
            record(*(word for name in self.system.series for word in _shared(paths.series[name]))),
            *(tape or (1, None)),
            failures,
        )
        call = record(self._model, task, *arguments)
        if not self._library[function](*map(ctypes.c_long, call.words)):
            raise ParinvError("there is not enough memory to integrate the equations")
        if (failures >= 0).any():
            path = int(np.argmax(failures >= 0))
            raise SolveError(self._failure(paths, path, int(failures[path]), start[path]))

    def _failure(self, paths: Paths, path: int, step: int, start: Array) -> str:
        values = zip(self.system.parameters[:6], start[len(self.system.unknowns) :], strict=False)
        setting = ", ".join(f"{name} = {value:.6g}" for name, value in values)
        cause = "Newton's method finds none (as in a voltage collapse), or a value is not finite"
        cause = cause if self._implicit else "a value is not finite"
        if self._stepped.system.guards:
            cause += ", or the switches have no sides that agree with each other"
        return (
            f"{paths.noun} {paths.first + path + 1} has no solution at t = {paths.timeline.times[step]:.6g}"
            f"{setting and f' with {setting}'}: {cause}. "
            "Look at the size of the forcing, the parameters and model.dt"
        )

    def _describe(self, typical: Array) -> ctypes.Structure:
        """The `Model` of stage.h."""
        kernels, system = self._stepped, self._stepped.system
        states, unknowns = len(system.states), len(system.unknowns)

        def functions(name: str) -> ctypes.Structure:
            return record(*(kernels.library[name + variant] for variant in _VARIANTS))

        length = 0
        solver: list[Any] = [None] * 4
        if self._implicit:
            lu = Elimination(kernels.pattern, self._reliable_entries(typical), unknowns, states)
            length, solver = lu.length, [lu.tables, lu.library.factor, lu.library.solve, lu.library.solve_transposed]
        diagonal = np.flatnonzero(kernels.pattern[:, 0] == kernels.pattern[:, 1]).astype(np.int32)
        return record(
            *(states, unknowns, len(system.parameters), len(system.inputs), len(system.held), len(kernels.fixed)),
            *(len(system.outputs), len(kernels.pattern), length),
            *(kernels.constants, kernels.fixed, kernels.row_starts, kernels.columns, diagonal),
            *map(functions, ("rates", "observe")),
            kernels.library.linearise,
            *solver,
            _RESCUE(self._rescue),
            *((len(system.guards) - 1, functions("guards")) if system.guards else (0, None)),
        )

    def _reliable_entries(self, typical: Array) -> Array:
        """The least size of each entry over scattered points, so that one such as cos(angle) is no pivot."""
        moved = np.arange(len(typical)) < len(self._stepped.system.unknowns)
        shifts = np.random.default_rng(0).uniform(-1, 1, (16, len(typical))) * moved * (1 + np.abs(typical))
        usual, *scattered = (np.abs(self._stepped.linearised(typical + shift).jacobian.data) for shift in [0, *shifts])
        return np.nan_to_num(np.fmin.reduce([usual, *scattered]) + 1e-3 * usual)

    def _rescue(self, matrix: Any, right: Any, solution: Any, lane: int, transposed: int) -> None:
        def of_lane(pointer: Any, length: int) -> Array:
            return np.ctypeslib.as_array(pointer, (length, self._stepped.lanes))[:, lane]

        self.rescues += 1
        size, entries = len(self._stepped.system.unknowns), of_lane(matrix, len(self._stepped.pattern))
        result = of_lane(solution, size)
        result[:] = np.nan
        if np.isfinite(entries).all():
            with suppress(RuntimeError):  # singular
                result[:] = splu(self._stepped.matrix(entries).tocsc()).solve(of_lane(right, size), "NT"[transposed])


def _shared(values: ArrayLike) -> tuple[Array, int]:
    """The fields of integrator.c's `Shared`."""
    rows = np.atleast_2d(np.ascontiguousarray(values, dtype=float))
    return rows, rows.shape[1] if len(rows) > 1 else 0
