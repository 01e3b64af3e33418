"""What a user states of time series. Each class is also a table of a job."""

from contextlib import suppress
from datetime import date, time
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from parinv.base.settings import MAX_SCENARIOS, Count, File, LowerCase, Name, NonNegative, Number, Positive, Section
from parinv.inference.guesses import StatedNumber, StatedSize, one_or_by_name, stated
from parinv.scores.series import Features

MAX_UNKNOWNS = 5000
SCENARIOS = 800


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
PlainNoise = NonNegative | Name | dict[str, NonNegative | Name]
_OneNoise = NonNegative | Name | StatedSize
StatedNoise = Annotated[
    Annotated[_OneNoise, Tag("for all")] | Annotated[dict[str, _OneNoise], Tag("by name")],
    Discriminator(one_or_by_name),
]
FormulaText = Number | str
Scheme = Annotated[Literal["tr-bdf2", "backward-euler", "trapezoid", "euler", "rk4"], LowerCase]


class EquationsSection(Section):
    dt: Positive = 0.01
    """The longest time step. Steps are shortened to land on the times of the records."""
    scheme: Scheme | None = None
    """By default "tr-bdf2", with the steps halved until their error does not matter. Naming one fixes the steps."""
    rates: Annotated[dict[Name, FormulaText], Field(min_length=1, max_length=MAX_UNKNOWNS)]
    """The rate of change of each state. Formulas may use the time, `t`."""
    constraints: Annotated[dict[Name, FormulaText], Field(max_length=MAX_UNKNOWNS)] = {}
    """For each algebraic variable, a formula that equals zero. Together they must determine these variables."""
    definitions: dict[Name, FormulaText] = {}
    """Names for formulas that others use."""
    outputs: dict[Name, FormulaText] = {}
    """Derived quantities that can be measured, as the states and algebraic variables can."""
    initial: dict[Name, FormulaText] = {}
    """Values at time 0, as numbers or formulas in the parameters; for algebraic variables, guesses. A state that has
    none starts from its measured value if the model has no random forcing, and otherwise at rest."""
    steady: bool = False
    """Start from the steady state, and take `initial` as the guess for it."""


class Forcing(Section):
    """A random input with covariance std² (k(lag / length) + offset).

    `Forcing(mean=0.5, std="size", length=0.1)` wanders about 0.5 by an unknown `size`, and forgets in a time of 0.1.
    A plain number is a guess that the data refine, unless it is given as `Known(0.1)`.
    """

    mean: FormulaText | StatedNumber = 0.0
    """A number, which is a guess unless it is 0; or a formula in the parameters and `t`."""
    std: NonNegative | str | StatedSize = 1.0
    """Likewise. Left out, it is known to be 1."""
    length: Positive | Name | StatedSize
    """The correlation time: a guess, or the name of a parameter."""
    kernel: Annotated[Literal["gaussian", "ornstein-uhlenbeck"], LowerCase] = "gaussian"
    """k(h) is exp(−h²) or exp(−|h|)."""
    offset: NonNegative = 0.0
    """The variance, over std², of a constant that is drawn once for each path."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if not stated(self.length):
            raise ValueError("the length must be greater than 0")
        return self


class Input(Section):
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


class Recording(Section):
    """Where records are and how to read them, or else when to make them from the truth.

    As a term's data, `Recording(duration=20, interval=1, batches=50)` states a twin experiment.
    """

    file: File | None = None
    """A table or an HDF5 file: `[batch,] time`, then the measured quantities and known inputs. Blanks are gaps."""
    columns: dict[str, str] = {}
    """The file's name for a quantity, for `time` or for `batch`, where it differs."""
    quantities: Annotated[list[str], Field(min_length=1)] | None = None
    """What is measured. By default what the file holds; without one the model's outputs, or else its states."""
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


class Observations(Recording):
    held_out: File | None = None
    """Records laid out like `file`, which are not fitted but verify the fit."""
    noise: StatedNoise = 0.0
    """The standard deviation of the sensors' noise: one for all, or a table by name. A number is a guess, and text
    names a parameter. Left out, it is estimated from the file."""
    window: tuple[NonNegative, Positive] | None = None
    """The first and last time that are scored; by default all."""
    cut: bool = False
    """Cut long records into batches as long as the window. The time before the window is each simulation's warm-up."""


class ScreenedObservations(Observations):
    screen: bool = True
    """Set aside single readings that both their neighbours and the fitted model contradict."""


class SeriesSettings(Section):
    """Of any fit to time series."""

    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = SCENARIOS
    """The size of the ensemble. A model with no random forcing needs only one, and takes one."""
    observations: Observations = Observations()
    features: Features | None = None
    """Without it, the default score takes block means that suit the size of the ensemble, and others the samples."""
    truth: dict[str, Number] = {}
    """The parameters' true values: to make data from, or to compare the estimate with."""
    scan: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """How many points between the bounds to try first; by default 16 for each of up to 3 bounded parameters."""

    def refuse_idle_readings(self, *others: File | None) -> None:
        """The keys that say how to read records, if neither the observations nor these `others` are a file."""
        if not (self.observations.file or self.observations.held_out or any(others)):
            keys = ("observations.columns", "observations.origin", "observations.time_unit")
            self.refuse_idle("without a file of records", *keys)
