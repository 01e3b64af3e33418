"""An unknown field on its mesh: its prior and, in a twin experiment, its truth."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.data.wells import Wells
from parinv.pde.algebra import Method
from parinv.pde.domain import Domain
from parinv.pde.geometry import show
from parinv.pde.prior import FieldPrior, Smoothing
from parinv.pde.profiles import profile, read_samples
from parinv.pde.sensors import Sensors
from parinv.pde.settings import Field, Spatial
from parinv.pde.siting import require_inside

MAX_MEASURED = 2000
_MAX_LN_K = 60
"""Beyond any rock in any units: the tightest shale has 1e-23 m², or −53."""


class UnknownField:
    """Building it checks what the user has stated. The prior comes later, since its mean may need solves."""

    def __init__(
        self,
        domain: Domain,
        given: Field,
        truth: Any,
        starts: Mapping[str, float],
        stream: Stream,
        method: Method,
        is_ln_k: bool,
        usual_mean: Callable[[], float],
    ) -> None:
        self.domain, self._given, self._stream, self._method = domain, given, stream, method
        self._is_ln_k, self._usual_mean = is_ln_k, usual_mean
        self.scaled_by = given.std if isinstance(given.std, str) else None
        self._smoothing = self._smoothed(starts[given.std] if isinstance(given.std, str) else given.std or 1.0)
        self._measured = self._measurements()
        self._informed = [domain.per_axis(point, "prior.informed") for point in given.informed]
        self._stated_mean = None if given.mean is None else self._values(given.mean, "prior.mean")
        self._is_drawn = isinstance(truth, str) and truth.lower() == "prior"
        self._stated_truth = None if truth is None or self._is_drawn else self._values(truth, "truth.field")
        if self._informed and truth is None:
            raise InputError("prior.informed looks at [truth]; for real measurements, give prior.measured")

    @cached_property
    def prior(self) -> FieldPrior:
        truth = self.truth if self._informed else None
        return self._uninformed if truth is None else self._built([(point, truth) for point in self._informed])

    @cached_property
    def truth(self) -> Array | None:
        """One that is drawn comes from the prior as it is before being informed of it."""
        return self._uninformed.draw(self._stream) if self._is_drawn else self._stated_truth

    @cached_property
    def _uninformed(self) -> FieldPrior:
        return self._built([])

    @cached_property
    def _mean(self) -> Array:
        if self._stated_mean is not None:
            return self._stated_mean
        return np.full(len(self.domain.points), self._measured[1].mean() if self._measured else self._usual_mean())

    def _built(self, anchors: list[tuple[Array, Array]]) -> FieldPrior:
        prior = FieldPrior(self.domain, self._mean, self._smoothing, anchors, self._method, self.scaled_by)
        if self._measured:
            points, values = self._measured
            prior.condition(Sensors(self.domain, self.domain.space, points), values, self._given.measured_error)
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

    def _smoothed(self, std: float) -> Smoothing:
        given, size = self._given, self.domain.size
        theta = np.eye(len(size)) if given.theta is None else np.array(given.theta)
        if len(theta) != len(size):
            raise InputError(f"prior.theta: the mesh has {len(size)} dimensions")
        if given.gamma and given.delta:
            return Smoothing(given.gamma, given.delta, theta)
        ranges = self.domain.per_axis(given.range or [size[:2].max() / 2] * 2 + list(size[2:] / 2), "prior.range")
        if (ranges < size / self.domain.space.dim() ** (1 / len(size)) / 20).any():
            raise InputError(
                f"prior.range: it is far shorter than the elements of a mesh that measures {show(size)}; "
                "give it in the mesh's units"
            )
        return Smoothing.matern(std, ranges.tolist(), theta)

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
