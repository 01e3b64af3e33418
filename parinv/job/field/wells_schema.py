"""The table of a job that says where its wells are, and how to read them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from parinv.base.settings import Count, File, NonNegative, Section
from parinv.data.well_columns import MAX_SURVEYS, MAX_WELLS, WellColumns


class WellsSection(Section):
    file: File | None = None
    """Wells: [name,] x, y[, z], then a column for each survey, or date and head. A blank is an absent sensor."""
    columns: WellColumns = WellColumns()
    """Other names for its columns."""
    sensors: Annotated[Count, Field(le=MAX_WELLS)] | None = None
    """Without a file, this many wells at random in the middle 80% of each axis; by default 300."""
    surveys: Annotated[Count, Field(le=MAX_SURVEYS)] = 1
    """How many surveys to make from `[truth]`, each under its own forcing."""
    noise: NonNegative = 0.0
    """The standard deviation of a reading's error."""
    noise_floor: NonNegative | None = None
    """The least noise that the default score assumes: 2% of the readings' span, or the forcing's effect if less."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file and self.sensors:
            raise ValueError("give either file or sensors")
        return self
