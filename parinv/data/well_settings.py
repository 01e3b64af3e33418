"""What a user states of wells, and the limits on their number."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from parinv.base.settings import Count, File, Number, Positive, Section

AXES = ("x", "y", "z")
LABELS = ("name", "id", "well", "well id", "well name", "site", "station", "no")
MAX_WELLS = 20_000
MAX_SURVEYS = 100_000
MAX_READINGS = 200_000_000


class WellColumns(Section):
    name: str | None = None
    """The column of the wells' names."""
    x: str = "x"
    """The column of x."""
    y: str = "y"
    """The column of y."""
    z: str = "z"
    """The column of z, for a mesh in three dimensions."""
    head: str | list[str] | None = None
    """The column of each survey; by default all that follow the coordinates."""
    survey: str | None = None
    """In a table with a row for each reading, the column that says which survey it is of; by default its date."""
    layer: str = "layer"
    """For a layered aquifer, the column of each well's layer, counted from 1 at the top."""


class Flux(Section):
    """A gauged flow out of the aquifer, such as a river's gain."""

    value: Number | list[Number] | dict[str, Number] | None = None
    """One value, or a list or a table with one for each survey. A twin experiment needs none."""
    noise: Positive
    """The standard deviation of its error, which is taken as known."""


class Surveys(Section):
    """Where a term's wells come from: a file, or for a twin experiment `Surveys(sensors=40, surveys=10)`."""

    file: File | None = None
    """Wells: [name,] x, y[, z], then a column for each survey, or date and head. Or points in a GIS file."""
    columns: WellColumns = WellColumns()
    """Other names for its columns."""
    sensors: Annotated[Count, Field(le=MAX_WELLS)] | None = None
    """Without a file, this many wells at random in the middle 80% of each axis; by default 300."""
    surveys: Annotated[Count, Field(le=MAX_SURVEYS)] = 1
    """How many surveys to make from `[truth]`, each under its own forcing."""
    fluxes: dict[str, Flux] = {}
    """For an aquifer, by the name of a river, a drain or a boundary with a fixed head."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file and self.sensors:
            raise ValueError("give either file or sensors")
        return self
