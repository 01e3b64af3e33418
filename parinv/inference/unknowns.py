"""Named unknowns, and the one vector of variables in which an optimiser sees them all."""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray
from pydantic import Field, model_validator

from parinv.base.chain import Array
from parinv.base.parallel import stacked
from parinv.base.randomness import Stream, scramble
from parinv.base.settings import Bound, Number, Positive, Section
from parinv.inference.box import Box

Values = Mapping[str, Array]
"""By name. A scalar is an array of one entry, and a field holds this rank's vertices."""

_VAGUE = 3.0
"""Among whitened variables, a scalar with no prior counts in units of so many times its size."""


class Scalar(Section):
    """A number to be fitted.

    `Scalar(15, bounds=(1, 35))` may lie anywhere between its bounds. `Scalar(100, std=2)` is a guess with a normal
    prior, and `Scalar(0.1, factor=2)` a positive guess that is good to about a factor of two.
    """

    start: Number | None = None
    """Where the fit starts, and the centre of any prior; by default midway between the bounds."""
    bounds: tuple[Bound, Bound] | None = None
    """The least and the greatest value. Either may be `inf`."""
    std: Positive | None = None
    """The standard deviation of a normal prior."""
    factor: Number | None = Field(None, gt=1)
    """Or a log-normal prior: one standard deviation of the logarithm is ln `factor`."""

    positional = ("start", "bounds")
    if TYPE_CHECKING:

        def __init__(self, start: float | None = None, bounds: tuple[float, float] | None = None, **prior: Any): ...

    @property
    def limits(self) -> tuple[float, float]:
        return self.bounds or (-math.inf, math.inf)

    @property
    def first(self) -> float:
        return sum(self.limits) / 2 if self.start is None else self.start

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        low, high = self.limits
        if not low < high:
            raise ValueError("the lower bound must be below the upper")
        if not math.isfinite(self.first):
            raise ValueError("give a start, or two finite bounds")
        if not low <= self.first <= high:
            raise ValueError(f"the start {self.first:g} lies outside the bounds")
        if self.factor and (self.std or not self.first or (self.first < 0 and self.bounds)):
            raise ValueError("a factor needs no std, and a start that is positive, or negative with no bounds")
        return self


def box_of(scalars: Mapping[str, Scalar]) -> Box:
    """In their own units."""
    return Box(*np.array([(each.first, *each.limits) for each in scalars.values()]).reshape(-1, 3).T)


class Block(Protocol):
    """The Gaussian prior of many numbers, such as a field: `mean` + S w, for white noise w."""

    @property
    def mean(self) -> Array: ...

    @property
    def keys(self) -> NDArray[np.uint64] | None:
        """A name for each of this rank's entries, if they are divided over the ranks that share a mesh."""

    def colour(self, block: Array) -> Array:
        """S applied to each row."""

    def whiten_gradients(self, block: Array) -> Array:
        """Sᵀ applied to each row."""


class FieldBlock(Block, Protocol):
    """One whose S is square, and can be undone."""

    def whiten(self, block: Array) -> Array:
        """S⁻¹ applied to each row."""

    def colour_gradients(self, block: Array) -> Array:
        """S⁻ᵀ applied to each row."""


class Space:
    """A *point* holds the variables of the scalars, then those of each block. Those with a prior are whitened.

    It is divided over `comm`: each rank has its part of every field, and the first has all else too.
    """

    def __init__(
        self,
        scalars: Mapping[str, Scalar],
        blocks: Mapping[str, Block],
        comm: MPI.Intracomm,
        unit_steps: bool = False,
        positive: Collection[str] = (),
        known: Values | None = None,
    ) -> None:
        """A scalar that has no prior is its own variable. With `unit_steps` it is scaled like the others instead, and
        by its logarithm if it is `positive`. The `known` values have no variables."""
        self.scalars, self.comm, self._known = scalars, comm, known or {}
        self.blocks = dict(sorted(blocks.items(), key=lambda item: item[1].keys is not None))
        sizes = dict.fromkeys(scalars, 1) | {name: len(block.mean) for name, block in self.blocks.items()}
        ends = np.cumsum(list(sizes.values()))
        self._slices = {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
        self._fields = {name: block.keys for name, block in self.blocks.items() if block.keys is not None}
        self._shared = sum(size for name, size in sizes.items() if name not in self._fields)
        self._own = slice(self._shared if comm.rank else 0, None)

        box, many = box_of(scalars), sum(sizes.values()) - len(scalars)
        widths = np.array([each.std or math.log(each.factor or 1) for each in scalars.values()])
        logs = [each.factor or (unit_steps and name in positive and not each.std) for name, each in scalars.items()]
        self._is_log, self._centres = np.array(logs, dtype=bool), np.where((widths > 0) | unit_steps, box.start, 0.0)
        vague = np.where(self._is_log, 1.0, _VAGUE * box.sizes(box.start))
        self._widths = np.where(widths > 0, widths, vague if unit_steps else 1.0)
        rest = {0.0: box.start, -np.inf: box.low, np.inf: box.high}
        self.box = Box(*(np.append(self._variables(own), [other] * many)[self._own] for other, own in rest.items()))
        self.has_prior = np.append(widths > 0, [True] * many).astype(bool)[self._own]

    @property
    def keys(self) -> NDArray[np.uint64] | None:
        """A name for each variable that is the same on every layout; None if no variable is divided."""
        if not self._fields:
            return None
        fields = (scramble(keys + np.uint64(n)) if n else keys for n, keys in enumerate(self._fields.values()))
        return np.concatenate([scramble(np.arange(1, self._shared + 1, dtype=np.uint64)), *fields])[self._own]

    def white_noise(self, stream: Stream, number: int = 0) -> Array:
        keys = self.keys
        return stream.normal_at(np.arange(len(self.box.start), dtype=np.uint64) if keys is None else keys, number)

    def axes(self, names: Sequence[str]) -> Array:
        """The unit vector of each of these scalars."""
        whole = np.zeros((len(names), len(self._whole(self.box.start))))
        whole[range(len(names)), [self._slices[name].start for name in names]] = 1.0
        return whole[:, self._own]

    def values(self, point: Array) -> dict[str, Array]:
        whole = self._whole(point)
        values = {**self._known, **self.scalars_at(whole)}
        for name, block in self.blocks.items():
            values[name] = block.mean + block.colour(whole[None, self._slices[name]])[0]
        return values

    def pull_back(self, point: Array, gradients: Values) -> Array:
        """From rows of gradients in some of the values, to rows of gradients in the variables."""
        whole = self._whole(point)
        rows = np.zeros((len(next(iter(gradients.values()))), len(whole)))
        for name in (name for name in gradients if name not in self._known):
            own, gradient = self._slices[name], gradients[name]
            rows[:, own] = gradient if name in self.scalars else self.blocks[name].whiten_gradients(gradient)
        rows[:, : len(self.scalars)] *= self._slopes(whole)
        return rows[:, self._own]

    def push_forward(self, point: Array, steps: Array, name: str) -> Array:
        """The transpose of that: how each row of `steps` changes one unknown, to first order."""
        whole, steps, own = self._whole(point), self._whole(steps), self._slices[name]
        if name in self.scalars:
            return steps[:, own] * self._slopes(whole)[own]
        return self.blocks[name].colour(steps[:, own])

    def scalars_at(self, variables: Array) -> dict[str, Array]:
        """The scalars' values, from their variables. Unlike a point, these are whole on every rank."""
        return dict(zip(self.scalars, self._scalar_values(variables)[:, None], strict=True))

    def part(self, field: str) -> slice:
        """Where a field's variables are in this rank's points."""
        whole, skipped = self._slices[field], self._own.start
        return slice(whole.start - skipped, whole.stop - skipped)

    def has_variables_of(self, other: "Space") -> bool:
        return list(self._slices) == list(other._slices) and np.array_equal(self._is_log, other._is_log)

    def with_priors(self, fields: Mapping[str, FieldBlock]) -> Self:
        other = copy(self)
        other.blocks = {**self.blocks, **fields}
        return other

    def carried(self, point: Array, other: "Space") -> Array:
        """The point with the same values in a space whose fields have `other` priors."""
        point = point.copy()
        for part, old, new in self._changed_in(other):
            point[part] = new.whiten(old.mean - new.mean + old.colour(point[None, part]))[0]
        return point

    def carried_gradients(self, rows: Array, other: "Space") -> Array:
        for part, old, new in self._changed_in(other):
            rows = rows.copy()
            rows[:, part] = new.whiten_gradients(old.colour_gradients(rows[:, part]))
        return rows

    def cost(self, point: Array) -> tuple[float, Array]:
        """The priors' term of the objective, and its gradient."""
        whitened = point * self.has_prior
        return 0.5 * self.comm.allreduce(float(whitened @ whitened)), whitened

    def gathered(self, name: str, values: Array) -> Array | float:
        """As a user wants it: a number, or a whole field on every rank."""
        if name in self.scalars:
            return float(values[0])
        return stacked(self.comm, values) if name in self._fields else values

    def _changed_in(self, other: "Space") -> list[tuple[slice, FieldBlock, FieldBlock]]:
        pairs = {name: (self.blocks[name], other.blocks[name]) for name in self._fields}
        changed = {name: pair for name, pair in pairs.items() if pair[0] is not pair[1]}
        return [(self.part(name), *cast(tuple[FieldBlock, FieldBlock], pair)) for name, pair in changed.items()]

    def _whole(self, rows: Array) -> Array:
        """With the first rank's undivided variables in front, on every rank."""
        if self.comm.size == 1 or not self._shared:
            return rows
        shared = self.comm.bcast(rows[..., : self._shared])
        return np.concatenate([shared, rows], axis=-1) if self.comm.rank else rows

    def _scalar_values(self, whole: Array) -> Array:
        steps = self._widths * whole[: len(self.scalars)]
        return np.where(
            self._is_log, self._centres * np.exp((steps * self._is_log).clip(max=300)), self._centres + steps
        )

    def _variables(self, values: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = np.where(self._is_log, np.log((values / self._centres).clip(0)), values - self._centres)
        return np.where(self._is_log & (self._centres < 0) & np.isinf(values), values, steps / self._widths)

    def _slopes(self, whole: Array) -> Array:
        return self._widths * np.where(self._is_log, self._scalar_values(whole), 1.0)
