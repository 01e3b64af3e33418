"""The job of kind "equations". `SeriesJob` is the part that any model with time series shares."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from parinv.base.formulas import names_in
from parinv.base.settings import MAX_SCENARIOS, Count, File, LowerCase, Name, NonNegative, Number, Positive, Section
from parinv.inference.unknowns import Scalar
from parinv.job.equations.records_schema import InputSection, ObservationsSection
from parinv.job.schema import Job
from parinv.scores.series import Features

MAX_UNKNOWNS = 5000


Formula = Number | str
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


class SeriesJob(Job):
    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = 800
    """The size of the ensemble. A model with no random forcing needs only one, and takes one."""
    observations: ObservationsSection = ObservationsSection()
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


class EquationsJob(SeriesJob):
    model: ModelSection
    parameters: dict[Name, Number | Scalar] = {}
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
