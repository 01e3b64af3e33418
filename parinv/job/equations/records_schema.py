"""The tables of a job that say where its time series are, and how to read them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from parinv.job.schema import Count, File, NonNegative, Number, Positive, Section


class InputSection(Section):
    """A known input. One that is a column of the observations, and varies linearly between rows, needs no entry."""

    file: File | None = None
    """Records that hold it, if the observations do not."""
    column: str | None = None
    """Its column in that file; by default its name."""
    hold: bool = False
    """Keep each value until the next row, as a switch or a digital controller does."""
    longest_gap: NonNegative = 0.0
    """Gaps up to this long are bridged whatever the input does. By default only those that can do little harm are."""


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
    time_unit: Positive | None = None
    """The model's time for 1 in the file. By default 1, and dates or counts since 1970 become seconds."""
    origin: Number | None = None
    """The time in the file at which the initial values hold. By default 0, or for a clock each batch's first row."""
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
