"""What is scored of a time series, as a user states it."""

import math
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from parinv.base.settings import Positive, Section


class Series(Section):
    """One scored series. Give one of `value`, `magnitude`, `phase` and `angle`."""

    value: str | None = None
    """A measured quantity as it is."""
    magnitude: tuple[str, str] | None = None
    """The magnitude of a phasor, from its real and imaginary parts."""
    phase: tuple[str, str] | None = None
    """The unwrapped phase of a phasor, from its real and imaginary parts."""
    angle: str | None = None
    """A measured angle, to be unwrapped."""
    turn: Positive = 2 * math.pi
    """A whole turn of that angle: 360 for degrees."""
    differences: Annotated[int, Field(ge=0, le=4)] = 0
    """How often it is differenced in time, after the block means: a phase once for frequency, twice for RoCoF."""

    @property
    def quantities(self) -> tuple[str, ...]:
        return self.magnitude or self.phase or (self.value or self.angle or "",)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.value, self.magnitude, self.phase, self.angle].count(None) != 3:
            raise ValueError("give one of value, magnitude, phase and angle")
        if self.angle is None:
            self.refuse_idle("without an angle", "turn")
        return self


class Features(Section):
    """What is scored in place of the raw samples. The data and the ensemble are treated alike."""

    series: Mapping[str, Series] = {}
    """The scored series, under names of your choice; by default each measured quantity."""
    block: Positive | None = None
    """Take means over blocks of this duration."""
    standardise: bool = True
    """Scale each series by the data's mean and standard deviation."""
    pool: Positive | None = None
    """Cut each series into windows of this duration, which share one predicted distribution."""
    hop: Positive | None = None
    """The time from the start of one such window to the next; by default a quarter of a window."""
