"""The misfit between a system and several batches, which share its parameters and are spread over ranks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import share_of, together
from parinv.dynamics.integrator import Integrator, Paths
from parinv.dynamics.timeline import Timeline
from parinv.inference.least_squares import Residuals

T = TypeVar("T")
_LARGEST = 1e50
"""Past this, sums of products of residuals and their slopes may overflow."""
_LOST = 100.0
"""A model that is off by so many times the data's spread has lost its way."""


@dataclass(frozen=True)
class Course:
    """One batch: where it starts, what drives it, and what was measured."""

    timeline: Timeline
    initial: Array
    """The system's unknowns at the start."""
    free: NDArray[np.intp]
    """The positions of those that are guesses, to be fitted."""
    series: Mapping[str, Array]
    observed: Array
    """Sample, output. NaN is not fitted."""

    def stretch(self, samples: slice) -> Self:
        """Its initial values stay as they are."""
        sampled = self.timeline.sampled[samples]
        steps = slice(sampled[0], sampled[-1] + 1)
        return replace(
            self,
            timeline=Timeline(self.timeline.times[steps], sampled - sampled[0]),
            series={name: values[steps] for name, values in self.series.items()},
            observed=self.observed[samples],
        )


@dataclass(frozen=True)
class Misfit:
    """A *point* holds the change of each parameter, then of each course's free initial values, over its size.

    Every rank gets every result, and the same to the last bit on any number of ranks.
    """

    integrator: Integrator
    courses: Sequence[Course]
    parameters: Array
    """At the point zero."""
    parameter_sizes: Array
    state_sizes: Array
    weights: Array
    """The factor on the residuals of each output."""
    comm: MPI.Comm

    @cached_property
    def sizes(self) -> Array:
        return np.concatenate([self.parameter_sizes, *(self.state_sizes[each.free] for each in self.courses)])

    @property
    def zero(self) -> Array:
        return np.zeros(len(self.sizes))

    @cached_property
    def count(self) -> int:
        """Of the values that are fitted."""
        return sum(int((~np.isnan(each.observed)).sum()) for each in self.courses)

    @cached_property
    def columns(self) -> list[NDArray[np.intp]]:
        """For each course, the positions in a point of its own initial values and then of the parameters."""
        shared = len(self.parameters)
        ends = shared + np.cumsum([0, *(len(each.free) for each in self.courses)])
        return [np.r_[ends[index] : ends[index + 1], :shared] for index in range(len(self.courses))]

    def parameters_at(self, point: Array) -> Array:
        return self.parameters + self.parameter_sizes * point[: len(self.parameters)]

    def course_at(self, index: int, point: Array) -> Course:
        course = self.courses[index]
        initial, free = course.initial.copy(), course.free
        initial[free] += self.state_sizes[free] * point[self.columns[index][: len(free)]]
        return replace(course, initial=initial)

    @property
    def values(self) -> Array:
        """What the entries of the point zero stand for."""
        return np.concatenate([self.parameters, *(each.initial[each.free] for each in self.courses)])

    def at(self, values: Array) -> Self:
        return self.moved_to((values - self.values) / self.sizes)

    def moved_to(self, point: Array) -> Self:
        """The same misfit with its point zero there."""
        courses = [self.course_at(index, point) for index in range(len(self.courses))]
        return replace(self, parameters=self.parameters_at(point), courses=courses)

    def with_each(self, **changes: Iterable[Any]) -> Self:
        """With these fields of the courses replaced: a value for each course."""
        rows = zip(self.courses, *changes.values(), strict=False)
        return replace(self, courses=[replace(each, **dict(zip(changes, row, strict=True))) for each, *row in rows])

    def aimed_at(self, curves: Sequence[Array]) -> Self:
        """With these in place of the values that are fitted."""
        pairs = zip(self.courses, curves, strict=True)
        return self.with_each(observed=[np.where(np.isnan(each.observed), np.nan, rows) for each, rows in pairs])

    def shortened(self, samples: Iterable[int]) -> Self:
        """With so many first samples of each course, but at least two."""
        pairs = zip(self.courses, samples, strict=True)
        return replace(self, courses=[each.stretch(slice(max(count, 2))) for each, count in pairs])

    def followed(self) -> list[int]:
        """For how many samples of each course the model stays anywhere near the data."""
        pairs = zip(self.partial_curves(), self.courses, strict=True)
        lost = [np.isnan(rows) | (np.abs(rows - each.observed) > _LOST / self.weights) for rows, each in pairs]
        return self.comm.bcast([int(np.argmax(np.append(rows.any(axis=1), True))) for rows in lost])

    def in_pieces(self, count: int) -> Self:
        """Each course as `count` short ones. All states of the later ones are free, and start from the data where
        there are any. Every second piece begins where it does with half the `count`."""
        system, pieces = self.integrator.system, []
        outputs = [system.outputs.index(name) for name in system.unknowns]
        for course in self.courses:
            edges = np.arange(count + 1) * len(course.observed) // count
            for begin, end in pairwise(edges):
                piece = course.stretch(slice(begin, end))
                if begin:
                    seen = piece.observed[0, outputs]
                    initial = np.where(np.isnan(seen), piece.initial, seen)
                    piece = replace(piece, initial=initial, free=np.arange(len(system.states)))
                pieces.append(piece)
        return replace(self, courses=pieces)

    def each(self, work: Callable[[int], T]) -> list[T]:
        """`work` on the number of each course."""
        if self.comm.size == 1:
            return [work(index) for index in range(len(self.courses))]
        with together(self.comm):
            own = [work(index) for index in share_of(self.comm, len(self.courses))]
        return [result for results in self.comm.allgather(own) for result in results]

    def curves(self, point: Array) -> list[Array]:
        """Each course's outputs: sample, output."""
        return self.each(lambda index: self.integrator.run(self._paths(index, point)).outputs[0])

    def partial_curves(self) -> list[Array]:
        """The curves at the point zero as far as they exist, and NaN from about there on."""

        def curve(index: int) -> Array:
            values = np.full(self.courses[index].observed.shape, np.nan)
            samples = len(values)
            while True:
                try:
                    part = self.courses[index].stretch(slice(samples))
                    values[:samples] = self.integrator.run(_paths(part, self.parameters, index)).outputs[0]
                    return values
                except SolveError:
                    if samples <= 2:
                        raise
                    samples = samples * 3 // 4

        return self.each(curve)

    def residuals(self, point: Array) -> list[Array]:
        """Weighted, and NaN where nothing is fitted."""
        pairs = zip(self.curves(point), self.courses, strict=True)
        return [(curves - course.observed) * self.weights for curves, course in pairs]

    def with_gradient(self, point: Array) -> tuple[float, Array]:
        """Half the sum of the squared residuals, and its gradient by the reverse sweep."""

        def sweep(index: int) -> tuple[float, Array]:
            paths = self._paths(index, point)
            outputs, _, tape = self.integrator.run(paths, spacing=1)
            observed = self.courses[index].observed
            residuals = _bounded(np.where(np.isnan(observed), 0.0, (outputs - observed) * self.weights))
            [slopes] = self.integrator.pull_back(paths, residuals * self.weights, tape)
            return 0.5 * float(np.vdot(residuals, residuals)), slopes[self._slots[index]]

        total, gradient = 0.0, np.zeros(len(point))
        for columns, (value, slopes) in zip(self.columns, self.each(sweep), strict=True):
            total += value
            gradient[columns] += slopes
        return total, gradient * self.sizes

    def tangents(self, index: int, point: Array) -> tuple[Array, Array]:
        """One course's outputs, and their slopes in its `columns`: column, sample, output."""
        outputs, tangents, _ = self.integrator.run(self._paths(index, point), self._directions[index])
        return outputs[0], tangents.reshape(-1, *outputs.shape[1:])[: len(self.columns[index])]

    def deviations(self, *roots: Array) -> list[list[Array]]:
        """For each F, the standard deviations of the curves if the point zero has the covariance F Fᵀ."""

        def of_course(index: int) -> list[Array]:
            tangents = self.tangents(index, self.zero)[1]
            triangles = [np.linalg.qr(root[self.columns[index]].T, mode="r") for root in roots]
            return [np.linalg.norm(np.tensordot(triangle, tangents, axes=1), axis=0) for triangle in triangles]

        return [list(courses) for courses in zip(*self.each(of_course), strict=True)]

    def linearised(self, point: Array) -> Residuals:
        """The residuals and their Jacobian, rotated so that they have one row more than there are unknowns.

        A rotation keeps the norm, the gradient and the singular values; ranks exchange only small triangles.
        """

        def triangle(index: int) -> Array:
            outputs, tangents = self.tangents(index, point)
            observed = self.courses[index].observed
            rows = np.concatenate([tangents, [outputs - observed]]) * self.weights
            return _triangle(_bounded(rows[:, ~np.isnan(observed)].T))

        shared, whole = len(self.parameters), np.zeros((len(point) + 1, len(point) + 1))
        remainders = []
        for columns, block in zip(self.columns, self.each(triangle), strict=True):
            own = len(columns) - shared
            whole[np.ix_(columns[:own], [*columns, -1])] = block[:own]
            remainders.append(block[own:, own:])
        rest = [*range(shared), -1]
        whole[np.ix_(rest, rest)] = _triangle(np.vstack(remainders)) if remainders[1:] else remainders[0]
        return Residuals(whole[:, -1], whole[:, :-1])

    @cached_property
    def _slots(self) -> list[NDArray[np.intp]]:
        """Where the integrator holds each course's `columns`."""
        first = len(self.integrator.system.unknowns)
        return [np.r_[each.free, first : first + len(self.parameters)] for each in self.courses]

    @cached_property
    def _directions(self) -> list[Array]:
        """A course is a single path, so its directions are dealt out to the lanes."""
        lanes, varied = self.integrator.kernels.lanes, len(self.integrator.system.unknowns) + len(self.parameters)
        dealt = []
        for slots, columns in zip(self._slots, self.columns, strict=True):
            directions = np.zeros((lanes * max(math.ceil(len(slots) / lanes), 1), varied))
            directions[np.arange(len(slots)), slots] = self.sizes[columns]
            dealt.append(directions.reshape(lanes, -1, varied))
        return dealt

    def _paths(self, index: int, point: Array) -> Paths:
        return _paths(self.course_at(index, point), self.parameters_at(point), index)


def _paths(course: Course, parameters: Array, index: int) -> Paths:
    return Paths(course.timeline, course.initial, parameters, course.series, index, "batch")


def _bounded(values: Array) -> Array:
    if not np.abs(values).max(initial=0.0) < _LARGEST:
        raise SolveError("the model's solution grows without bound; look at its equations and at model.dt")
    return values


def _triangle(rows: Array) -> Array:
    """The square R of a QR factorisation."""
    square = np.zeros((rows.shape[1],) * 2)
    square[: len(rows)] = np.linalg.qr(rows, mode="r")
    return square
