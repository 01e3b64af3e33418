"""The tables of a job that say where its time series are, and how to read them."""

from contextlib import suppress
from datetime import date, time
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from parinv.base.settings import Count, File, NonNegative, Number, Positive, Section


def _as_text(value: Any) -> Any:
    """TOML has dates of its own. A quoted number is a number."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def _plural(value: Any) -> Any:
    symbols = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days"}
    if isinstance(value, str) and value.isalpha():
        return symbols.get(value, value.lower().removesuffix("s") + "s")
    return value


TimeUnit = Literal["seconds", "minutes", "hours", "days", "weeks", "years"]


class InputSection(Section):
    """A known input. One that is a column of the observations, and varies linearly between rows, needs no entry."""

    file: File | None = None
    """Records that hold it, if the observations do not."""
    column: str | None = None
    """Its column in that file; by default its name."""
    hold: bool | Literal["before"] = False
    """Keep each value until the next row, as a switch does. With "before", each value of a `file` holds from the row
    before, as a total that is stamped when its period ends."""
    longest_gap: NonNegative = 0.0
    """Gaps up to this long are bridged whatever the input does. By default only those that can do little harm are."""

    @model_validator(mode="after")
    def _has_file(self) -> Self:
        if self.hold == "before" and not self.file:
            raise ValueError('hold = "before" needs a file, which may be that of the observations')
        return self


class ObservationsSection(Section):
    file: File | None = None
    """A table or an HDF5 file: `[batch,] time`, then the measured quantities and known inputs. Blanks are gaps."""
    held_out: File | None = None
    """Records laid out like `file`, which are not fitted but verify the fit."""
    columns: dict[str, str] = {}
    """The file's name for a quantity, for `time` or for `batch`, where it differs."""
    quantities: Annotated[list[str], Field(min_length=1)] | None = None
    """What is measured. By default what the file holds; without one the model's outputs, or else its states."""
    noise: NonNegative | dict[str, NonNegative] = 0.0
    """The standard deviation of the sensors' noise: one for all quantities, or a table by name."""
    window: tuple[NonNegative, Positive] | None = None
    """The first and last time that are scored; by default all."""
    cut: bool = False
    """Cut long records into batches as long as the window. The time before the window is each simulation's warm-up."""
    time_unit: Annotated[Positive | TimeUnit, BeforeValidator(_plural)] | None = None
    """The model's unit of time, or the model's time for 1 in the file. By default the file's, or for dates seconds."""
    origin: Annotated[Number | str, BeforeValidator(_as_text)] | None = None
    """The time or date at which the initial values hold. By default 0, or for a clock each batch's first row."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. By default the rows must settle it."""
    batches: Annotated[Count, Field(le=1_000_000)] | None = None
    """How many batches to make from the truth: by default 200, or 1 with `cut` or with no random forcing."""
    duration: Positive | None = None
    """How long made records last: by default to the end of the window or of the inputs, or else 1,000 steps."""
    interval: Positive | None = None
    """The time between the rows of a table that has no times, or of made records, where by default it is the step."""

    @model_validator(mode="after")
    def _has_window(self) -> Self:
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("the window must end after it begins")
        if self.cut and not self.window:
            raise ValueError("cut needs a window, which gives the warm-up and the length of each batch")
        return self
