"""An unknown field on its mesh: its prior and, in a twin experiment, its truth."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.data.wells import Wells
from parinv.inference.guesses import Guesses, stated
from parinv.inference.unknowns import FieldBlock, Scalar, Values
from parinv.pde.algebra import Method
from parinv.pde.domain import Domain
from parinv.pde.geometry import show
from parinv.pde.prior import FieldPrior, Smoothing, UniformPrior
from parinv.pde.profiles import profile, read_samples
from parinv.pde.sensors import Sensors
from parinv.pde.settings import Field, Spatial
from parinv.pde.siting import require_inside
from parinv.pde.zones import zones_on

MAX_MEASURED = 2000
_MAX_LN_K = 60
"""Beyond any rock in any units: the tightest shale has 1e-23 m², or −53."""
_LOOSE_LEVEL = 3.0
"""A mean that is left out is uncertain by so many of the field's deviations."""


class UnknownField:
    """Building it checks what the user has stated. The prior comes later, since its mean may need solves."""

    def __init__(
        self,
        domain: Domain,
        given: Field,
        truth: Any,
        scalars: Mapping[str, Scalar],
        guesses: Guesses,
        stream: Stream,
        method: Method,
        is_ln_k: bool,
        usual_mean: Callable[[], float] | Array,
        crs: str | None = None,
    ) -> None:
        """`usual_mean` serves if none is stated: a level that is yet to be estimated, or the model's own values."""
        self.domain, self._given, self._stream, self._method = domain, given, stream, method
        self._is_ln_k, self._usual_mean = is_ln_k, usual_mean
        std, ranges = (
            scalars[each].first if isinstance(each, str) else stated(each) for each in (given.std, given.range)
        )
        self.is_uniform, guesses.by_default = given.uniform, guesses.by_default and not given.uniform
        self._smoothing = self._smoothed(std or (_LOOSE_LEVEL if given.uniform else None), ranges)
        self._std, typical_range = self._smoothing.std_and_range
        ranges = ranges or (typical_range if given.gamma else domain.size[:2].max().item() / 2)
        self.size = (
            given.std
            if isinstance(given.std, str)
            else guesses.name_of("std", given.std or (self._std if given.gamma else 1.0))
        )
        self.range = given.range if isinstance(given.range, str) else guesses.name_of("range", given.range or ranges)
        """The scalars that its deviation and range are, if they are estimated."""
        self._starts = {name: {**scalars, **guesses.scalars}[name].first for name in (self.size, self.range) if name}
        self._is_level_guessed = (
            guesses.by_default and given.mean is None and callable(usual_mean) and not is_drawn(truth)
        )
        self._measured = self._measurements()
        self._informed = [domain.per_axis(point, "prior.informed") for point in given.informed]
        self._stated_mean = None if given.mean is None else self._values(given.mean, "prior.mean")
        self.zones = zones_on(domain, given.zones, crs, self._values)
        self._is_drawn = is_drawn(truth)
        self._stated_truth = None if truth is None or self._is_drawn else self._values(truth, "truth.field")
        if self._informed and truth is None:
            raise InputError("prior.informed looks at [truth]; for real measurements, give prior.measured")

    @cached_property
    def prior(self) -> FieldPrior | UniformPrior:
        """At the size and range that were stated."""
        if self.is_uniform:
            return UniformPrior(self.domain, self._mean, self._std)
        return self._conditioned(self._built(1.0, 1.0, self._anchors))

    @cached_property
    def truth(self) -> Array | None:
        """One that is drawn comes from the prior as it is before being informed of it."""
        if not self._is_drawn:
            return self._stated_truth
        return (self._conditioned(self._built(1.0, 1.0, [])) if self._informed else self.prior).draw(self._stream)

    @property
    def has_stated_truth(self) -> bool:
        return self._stated_truth is not None

    def at(self, statistics: Values) -> FieldBlock:
        return self._conditioned(self._scaled(statistics)) if self._starts else self.prior

    def unmeasured(self, statistics: Values) -> FieldBlock:
        return self._scaled(statistics) if self._starts or self._measured else self.prior

    def smoother(self) -> Self:
        if not (self.size and self.range) or self._informed:
            return self
        smoother = copy(self)
        smoother._smoothing = self._smoothing.smoother()
        return smoother

    def measurements(self) -> tuple[Array, Array, float]:
        if not self._measured:
            return np.empty((0, len(self.domain.points))), np.empty(0), 0.0
        return self._sensors.unit_loads(range(len(self._sensors))), self._measured[1], self._given.measured_error

    @property
    def _anchors(self) -> list[tuple[Array, Array]]:
        return [(point, self.truth) for point in self._informed if self.truth is not None]

    @cached_property
    def _sensors(self) -> Sensors:
        assert self._measured
        return Sensors(self.domain, self.domain.space, self._measured[0])

    @cached_property
    def _mean(self) -> Array:
        mean = self._usual_mean if self._stated_mean is None else self._stated_mean
        if callable(mean):
            mean = np.full(len(self.domain.points), self._measured[1].mean() if self._measured else mean())
        for zone in self.zones:
            mean = mean if zone.mean is None else np.where(zone.inside, zone.mean, mean)
        return mean

    def _scaled(self, statistics: Values) -> FieldPrior:
        size, stretch = (statistics[name][0] / self._starts[name] if name else 1.0 for name in (self.size, self.range))
        return self._built(size, stretch, self._anchors)

    def _built(self, size: float, stretch: float, anchors: list[tuple[Array, Array]]) -> FieldPrior:
        prior = FieldPrior(self.domain, self._mean, self._smoothing.scaled(size, stretch), anchors, self._method)
        rest = np.ones(len(self.domain.points))
        for zone in self.zones:
            rest[zone.inside] = 0.0
            if std := _LOOSE_LEVEL * size * self._std if zone.mean is None else zone.std:
                prior.loosen(std, zone.inside.astype(float))
        if self._is_level_guessed and self.domain.average(rest):
            prior.loosen(_LOOSE_LEVEL * size * self._std, rest)
        return prior

    def _conditioned(self, prior: FieldPrior) -> FieldPrior:
        if self._measured:
            prior.condition(self._sensors, self._measured[1], self._given.measured_error)
        return prior

    def _values(self, source: Any, where: str) -> Array:
        with together(self.domain.comm):
            function = profile(TypeAdapter(Spatial).validate_python(source), self.domain.axes, where)
            return self._plausible(function(self.domain.points), where)

    def _plausible(self, values: Array, where: str) -> Array:
        if self._is_ln_k and np.abs(values).max(initial=0) > _MAX_LN_K:
            raise InputError(
                f"{where}: this is ln k, which cannot be {values[np.abs(values).argmax()]:g}; "
                'write "ln(100)" for k = 100, or { file = "...", log = true } for a file of k'
            )
        return values

    def _smoothed(self, std: float | None, ranges: float | list[float] | None) -> Smoothing:
        given, size = self._given, self.domain.size
        theta = np.eye(len(size)) if given.theta is None else np.array(given.theta)
        if len(theta) != len(size):
            raise InputError(f"prior.theta: the mesh has {len(size)} dimensions")
        if given.gamma and given.delta:
            return Smoothing(given.gamma, given.delta, theta)
        each = self.domain.per_axis(ranges or [size[:2].max() / 2] * 2 + list(size[2:] / 2), "prior.range")
        if (each < size / self.domain.space.dim() ** (1 / len(size)) / 20).any():
            raise InputError(
                f"prior.range: it is far shorter than the elements of a mesh that measures {show(size)}; "
                "give it in the mesh's units"
            )
        return Smoothing.matern(std or 1.0, each.tolist(), theta)

    def _measurements(self) -> tuple[Array, Array] | None:
        source = self._given.measured
        if not source:
            return None
        points, values = read_samples(source, self.domain.axes, permeabilities=self._is_ln_k)
        if len(points) > MAX_MEASURED:
            raise InputError(
                f"{source.file}: past the limit of {MAX_MEASURED:,} measurements; give a map as prior.mean"
            )
        require_inside(self.domain, replace(Wells.at(points), places=[str(source.file)] * len(points)), "measurement")
        return points, self._plausible(values, "prior.measured")


def is_drawn(truth: Any) -> bool:
    return isinstance(truth, str) and truth.lower() == "prior"
