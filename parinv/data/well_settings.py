"""What a user states of wells, and the limits on their number."""

from datetime import date, time
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from parinv.base.settings import Count, File, Number, Positive, Section

AXES = ("x", "y", "z")
LABELS = ("name", "id", "well", "well id", "well name", "site", "station", "no")
MAX_WELLS = 10_000
MAX_SURVEYS = 100_000
MAX_READINGS = 200_000_000
MAX_LOGGED = 5_000_000
"""Readings in time."""

_IN_TIME = ("wells", "tests", "quantity", "origin", "day_first", "duration", "interval", "missing")
_AsText = BeforeValidator(lambda value: value.isoformat() if isinstance(value, date | time) else value)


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
    time: str | None = None
    """For records in time, the column of times or dates; by default that called `time` or `date`."""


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
    wells: File | None = None
    """For records in time that lack coordinates, a table of name, x, y[, z][, layer]. Other columns are ignored."""
    tests: dict[str, File] = {}
    """In place of `file`, the records of each pumping test, by the test's name."""
    quantity: Literal["head", "drawdown"] | None = None
    """What records hold whose titles do not say, as with a column for each well: drawdown under `tests`, else head."""
    origin: Annotated[Number | str, _AsText] | None = None
    """The date or time in the records that is time 0. By default each test's first date, or 0 for plain numbers."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. By default the rows must settle it."""
    duration: Positive | None = None
    """Without a file, how long the records to be made from `[truth]` last."""
    interval: Positive | None = None
    """Without a file, the time between their readings."""
    missing: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """Without a file, the share of their readings that is left out at random."""

    @property
    def keys_in_time(self) -> list[str]:
        """Those that were given, of the keys that only records in time have."""
        given = [key for key in _IN_TIME if getattr(self, key) != Surveys.model_fields[key].default]
        return [*given, "columns.time"] if self.columns.time else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file and self.sensors:
            raise ValueError("give either file or sensors")
        if self.tests and (self.file or self.sensors):
            raise ValueError(f"give either tests or {'file' if self.file else 'sensors'}")
        return self
