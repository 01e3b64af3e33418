"""The job of kind "equations". `SeriesJob` is the part that any model with time series shares."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from parinv.formulas import names_in
from parinv.job.equations.records_schema import InputSection, ObservationsSection
from parinv.job.schema import MAX_SCENARIOS, Count, File, Job, LowerCase, NonNegative, Number, Positive, Section

MAX_UNKNOWNS = 5000


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*", text):
        raise ValueError("a name is letters, digits and _, and starts with a letter")
    if text in ("t", "time", "batch"):
        raise ValueError("the names t, time and batch are taken")
    return text


Name = Annotated[str, AfterValidator(_name)]
Formula = Number | str
Bound = Annotated[float, Field(allow_inf_nan=True, strict=True)]
Scheme = Annotated[Literal["tr-bdf2", "backward-euler", "trapezoid", "euler", "rk4"], LowerCase]


class ModelSection(Section):
    kind: Annotated[Literal["equations"], LowerCase]
    dt: Positive = 0.01
    """The longest time step. Steps are shortened to land on the times of the records."""
    scheme: Scheme | None = None
    """By default "tr-bdf2", with the steps halved until their error does not matter. Naming one fixes the steps."""
    rates: Annotated[dict[Name, Formula], Field(min_length=1, max_length=MAX_UNKNOWNS)]
    """The rate of change of each state. Formulas may use the time, `t`."""
    constraints: Annotated[dict[Name, Formula], Field(max_length=MAX_UNKNOWNS)] = {}
    """For each algebraic variable, a formula that equals zero. Together they must determine these variables."""
    definitions: dict[Name, Formula] = {}
    """Names for formulas that others use."""
    outputs: dict[Name, Formula] = {}
    """Derived quantities that can be measured, as the states and algebraic variables can."""
    initial: dict[Name, Formula] = {}
    """Values at time 0, as numbers or formulas in the parameters; for algebraic variables, guesses. A state that has
    none starts from its measured value if the model has no random forcing, and otherwise at rest."""
    steady: bool = False
    """Start from the steady state, and take `initial` as the guess for it."""


class Free(Section):
    """A parameter to be fitted."""

    start: Number | None = None
    """Where the fit starts; by default midway between the bounds."""
    bounds: tuple[Bound, Bound] | None = None
    """The least and the greatest value. Either may be `inf`."""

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
        return self


class ForcingSection(Section):
    """A random input with covariance std² (k(lag / length) + offset)."""

    mean: Formula = 0.0
    """A number, or a formula in the parameters and `t`."""
    std: NonNegative | str = 1.0
    """Likewise, so the size of the forcing can be fitted."""
    length: Positive
    """The correlation time."""
    kernel: Annotated[Literal["gaussian", "ornstein-uhlenbeck"], LowerCase] = "gaussian"
    """k(h) is exp(−h²) or exp(−|h|)."""
    offset: NonNegative = 0.0
    """The variance, over std², of a constant that is drawn once for each path."""


class SeriesSection(Section):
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


class FeaturesSection(Section):
    """What is scored in place of the raw samples. The data and the ensemble are treated alike."""

    series: dict[str, SeriesSection] = {}
    """The scored series, under names of your choice; by default each measured quantity."""
    block: Positive | None = None
    """Take means over blocks of this duration."""
    standardise: bool = True
    """Scale each series by the data's mean and standard deviation."""
    pool: Positive | None = None
    """Cut each series into windows of this duration, which share one predicted distribution."""
    hop: Positive | None = None
    """The time from the start of one such window to the next; by default a quarter of a window."""


class SeriesJob(Job):
    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = 800
    """The size of the ensemble. A model with no random forcing needs only one, and takes one."""
    observations: ObservationsSection = ObservationsSection()
    features: FeaturesSection | None = None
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


class EquationsJob(SeriesJob):
    model: ModelSection
    parameters: dict[Name, Number | Free] = {}
    """A number is known, and a table is fitted."""
    forcing: dict[Name, ForcingSection] = {}
    inputs: dict[Name, InputSection] = {}

    @model_validator(mode="after")
    def _uses_its_keys(self) -> Self:
        if not self.forcing and self.scenarios != 1:
            self.refuse_idle("without a random [forcing], since there is only one path", "scenarios")
        if self.features and not self.features.pool:
            self.refuse_idle("without features.pool", "features.hop")
        for name, entry in self.inputs.items():
            if entry.column and not entry.file:
                raise ValueError(
                    f"inputs.{name}.column has no effect without inputs.{name}.file; observations.columns names the "
                    "columns of the observations"
                )
            if not self.may_read(name):
                raise ValueError(f"inputs.{name} has no effect, because no formula uses it")
        self.refuse_idle_readings(*self.other_files)
        return self

    def may_read(self, name: str) -> bool:
        model = self.model
        tables = (model.rates, model.constraints, model.definitions, model.outputs)
        formulas = [formula for table in tables for formula in table.values()]
        formulas += [formula for entry in self.forcing.values() for formula in (entry.mean, entry.std)]
        return any(name in names_in(formula) for formula in formulas)

    @property
    def other_files(self) -> list[File | None]:
        """Of records, beside the observations."""
        return [entry.file for entry in self.inputs.values()]
