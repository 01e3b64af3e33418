"""What a user states of a grid and its PMUs. Each class is also a table of a job."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from parinv.base.settings import MAX_SCENARIOS, Bound, Count, File, LowerCase, NonNegative, Number, Positive, Section
from parinv.inference.settings import Optimiser
from parinv.scores.rule import Rule
from parinv.series.settings import Observations, PlainNoise, Scheme, SeriesSettings


class GridSettings(Section):
    raw: File
    """The network: a PSS/E RAW file of version 23 to 35."""
    dyr: File
    """The machines, converters and their controls: a PSS/E DYR file."""
    frequency: Positive | None = None
    """The nominal frequency in Hz, for a RAW file that states none; by default 60."""
    loads: Annotated[Literal["impedance", "power"], LowerCase] = "impedance"
    """What every load keeps constant after the power flow."""
    ignore: list[str] = []
    """Models and sections to run without, such as `["PSS2A"]`. Unsupported ones are otherwise refused."""
    unmodelled: Annotated[Literal["refuse", "load"], LowerCase] = "refuse"
    """What becomes of a generator that has no machine model: an error, or a negative load."""
    reactive_limits: bool | None = None
    """Whether the power flow holds plants to their reactive limits, at the cost of their voltages. By default, only if
    one would pass a limit by more than its rating."""
    dt: Positive = 0.01
    """The longest time step. Steps are shortened to land on samples and events."""
    scheme: Scheme | None = None
    """By default "trapezoid", with the steps halved until their error does not matter. Naming one fixes the steps."""
    linear: bool = True
    """For ambient records, with the default score and scheme, use the exact covariance of small fluctuations in place
    of an ensemble."""


class Fitted(Section):
    """A parameter to be fitted. An empty table starts from the DYR file's value."""

    start: Number | None = None
    """Where the fit starts."""
    factor: Positive | None = None
    """Or that as a multiple of the DYR file's value."""
    bounds: tuple[Bound, Bound] | None = None
    """The least and the greatest value; for a positive parameter, by default the start ÷ 5 and × 5."""

    @model_validator(mode="after")
    def _starts_once(self) -> Self:
        if self.start is not None and self.factor is not None:
            raise ValueError("give either start or factor")
        return self


class LoadNoiseSection(Section):
    """Each load is multiplied by 1 + `parameters.load_noise` × an Ornstein–Uhlenbeck process of its own."""

    buses: Annotated[list[Count], Field(min_length=1)] | None = None
    """The buses whose loads fluctuate; by default all."""
    length: Positive = 1.0
    """The correlation time, in seconds."""


class Event(Section):
    """Give one of `trip` and `fault`."""

    trip: tuple[Count, Count] | None = None
    """The buses at the ends of a line or two-winding transformer that opens."""
    circuit: str | int | None = None
    """Its identifier, where several join those buses."""
    fault: Count | None = None
    """A bus with a three-phase fault."""
    impedance: tuple[NonNegative, NonNegative] = (0.0, 1e-4)
    """The fault's resistance and reactance, in per unit on the system's base."""
    at: Positive
    """When it happens, in seconds from the start of the record."""
    until: Positive | None = None
    """When the fault clears or the branch closes again; by default never."""

    @model_validator(mode="after")
    def _is_one_event(self) -> Self:
        if (self.trip is None) == (self.fault is None):
            raise ValueError("give one of trip and fault")
        if self.until is not None and self.until <= self.at:
            raise ValueError("until must be later than at")
        if sum(self.impedance) < 1e-9:
            raise ValueError("a fault needs some impedance")
        if self.trip:
            self.refuse_idle("on a trip", "impedance")
        else:
            self.refuse_idle("on a fault, which is at a bus", "circuit")
        return self


class PmuSection(Observations):
    """At bus 7, `vm_7` is the voltage's magnitude, `va_7` its angle and `f_7` its frequency. In `quantities` and
    `noise`, `vm`, `va` and `f` stand for every PMU's."""

    buses: Annotated[list[Count], Field(min_length=1)] | None = None
    """Where the PMUs are. By default wherever the file has columns, and without a file at the machines."""
    voltage_unit: Annotated[Literal["pu", "v", "kv"], LowerCase] = "pu"
    """Per unit, or volts or kilovolts from line to neutral."""
    line_to_line: bool = False
    """Volts or kilovolts are between lines."""
    angle_unit: Annotated[Literal["degrees", "radians"], LowerCase] = "degrees"
    """Of voltage angles, and of rotor angles such as `delta_3`."""
    frequency_unit: Annotated[Literal["hz", "pu"], LowerCase] = "hz"
    """Of frequencies."""
    frequency_lag: Positive = 0.05
    """The time constant, in seconds, by which a PMU's frequency lags the rate of its angle."""
    noise: PlainNoise = {}  # type: ignore[assignment]
    """The standard deviation of each sample's noise, in the records' units. Where it is not given it is 1e-4 pu, 0.01°
    and 1 mHz, and for a file of ambient records is fitted from there."""

    @model_validator(mode="after")
    def _has_volts(self) -> Self:
        if self.voltage_unit == "pu":
            self.refuse_idle("on voltages in per unit", "line_to_line")
        return self


class GridOptimiserSection(Optimiser):
    tolerance: Positive = 0.02
    """The norm of the scaled gradient at which a fit has converged: roughly a share of a standard error."""


class PmuFit(SeriesSettings):
    """What is fitted to the PMUs' records, and how."""

    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = 200
    """The size of the ensemble. With `model.linear`, it serves only for the figures and the checks of the fit."""
    score: Rule = Rule()
    parameters: dict[str, Number | Fitted] = {}
    """`H` is every machine's and `H_3` that at bus 3, and likewise for any device's parameter. A number replaces the
    file's value, and a table is fitted. `load_noise` is the loads' relative standard deviation: by default fitted
    along with any other parameter, but 0 if there are events."""
    forcing: LoadNoiseSection = LoadNoiseSection()
    events: Annotated[list[Event], Field(max_length=1000)] = []
    observations: PmuSection = PmuSection()
    optimiser: GridOptimiserSection = GridOptimiserSection()
    truth: dict[str, Number] = {}
    """True values. With this table and no file of records, a fit makes its own, taking the rest from the DYR file."""
