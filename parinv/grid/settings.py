"""What a user states of a grid and its PMUs. Each class is also a table of a job."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from parinv.base.settings import MAX_SCENARIOS, Bound, Count, File, LowerCase, NonNegative, Number, Positive, Section
from parinv.inference.guesses import StatedLength, StatedSize
from parinv.inference.settings import Optimiser, Statistics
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
    length: Positive | StatedLength = 1.0
    """The correlation time, in seconds. In an ambient fit it is a guess."""
    reactive: NonNegative | StatedSize = 0.0
    """The variance of a further noise in each load's reactive power alone, over that of its apparent power. In an
    ambient fit it is a guess, and 0 stands for 0.001 within a factor of 30."""


_Tolerance = Annotated[NonNegative, Field(le=2)]


class CaseSection(Section):
    """How far the values in the RAW and DYR files may be off, for a fit to ambient records: the standard deviation of
    the logarithm of each. With 0 they are known."""

    reactances: _Tolerance = 0.1
    """Of the machines."""
    time_constants: _Tolerance = 0.2
    """Of the machines."""
    damping: _Tolerance = 0.5
    """Of the machines."""
    inertias: _Tolerance = 0.2
    """Those that `[parameters]` neither gives nor fits."""
    controls: _Tolerance = 0.3
    """The gains and time constants of exciters, governors, stabilisers and converters."""
    lines: _Tolerance = 0.05
    """The series impedances of lines and transformers."""
    loads: _Tolerance = 0.05
    """The active and the reactive power at each bus."""
    dispatch: _Tolerance = 0.05
    """Each generator's active power. The swing bus makes up the balance."""
    voltages: _Tolerance = 0.01
    """The plants' set points."""
    load_noises: _Tolerance = 0.3
    """How much each load fluctuates, against `load_noise`."""


_EVENT_KEYS = {
    "trip": ("circuit",),
    "fault": ("impedance",),
    "trip_generator": (),
    "load": ("mw", "mvar"),
    "generator": ("voltage_step", "power_step"),
}
"""For each kind of event, the keys that only it has."""


class Event(Section):
    """Give one of `trip`, `fault`, `trip_generator`, `load` and `generator`."""

    trip: tuple[Count, Count] | None = None
    """The buses at the ends of a line or two-winding transformer that opens."""
    circuit: str | int | None = None
    """Its identifier, where several join those buses."""
    fault: Count | None = None
    """A bus with a three-phase fault."""
    impedance: tuple[NonNegative, NonNegative] = (0.0, 1e-4)
    """The fault's resistance and reactance, in per unit on the system's base."""
    trip_generator: Count | str | None = None
    """A machine that is switched off: its bus, or the like of "4_A" where that has several."""
    load: Count | None = None
    """A bus whose load changes."""
    mw: Number = 0.0
    """What that load gains at the power flow's voltage. A loss is negative."""
    mvar: Number = 0.0
    """Likewise."""
    generator: Count | str | None = None
    """A machine whose set point changes."""
    voltage_step: Number = 0.0
    """The step in its exciter's set point, in per unit."""
    power_step: Number = 0.0
    """The step in its governor's set point, in per unit of its rating."""
    at: Positive
    """When it happens, in seconds from the start of the record."""
    until: Positive | None = None
    """When the fault clears, the branch closes again or the step is taken back; by default never."""

    @model_validator(mode="after")
    def _is_one_event(self) -> Self:
        given = [kind for kind in _EVENT_KEYS if getattr(self, kind) is not None]
        if len(given) != 1:
            raise ValueError("give one of trip, fault, trip_generator, load and generator")
        if self.until is not None and self.until <= self.at:
            raise ValueError("until must be later than at")
        if sum(self.impedance) < 1e-9:
            raise ValueError("a fault needs some impedance")
        [kind] = given
        self.refuse_idle(f"on a {kind}", *(key for other in _EVENT_KEYS if other != kind for key in _EVENT_KEYS[other]))
        if kind == "trip_generator":
            self.refuse_idle("on a machine that trips, which cannot close again", "until")
        if kind in ("load", "generator") and not any(getattr(self, key) for key in _EVENT_KEYS[kind]):
            raise ValueError(f"give the size of the step, {' or '.join(_EVENT_KEYS[kind])}")
        return self


class PmuUnits(Section):
    voltage_unit: Annotated[Literal["pu", "v", "kv"], LowerCase] = "pu"
    """Per unit, or volts or kilovolts from line to neutral."""
    line_to_line: bool = False
    """Volts or kilovolts are between lines."""
    angle_unit: Annotated[Literal["degrees", "radians"], LowerCase] = "degrees"
    """Of the angles of voltages and currents, and of rotor angles such as `delta_3`."""
    power_unit: Annotated[Literal["mw", "kw", "w", "pu"], LowerCase] = "mw"
    """Of the three phases' P, and likewise of Q: MW goes with Mvar. Per unit is on the system's base, or in a play-in
    the plant's."""
    current_unit: Annotated[Literal["a", "ka", "pu"], LowerCase] = "a"
    """Amperes or kiloamperes in a phase, or per unit on that base."""
    frequency_unit: Annotated[Literal["hz", "pu"], LowerCase] = "hz"
    """Of frequencies."""

    @model_validator(mode="after")
    def _has_volts(self) -> Self:
        if self.voltage_unit == "pu":
            self.refuse_idle("on voltages in per unit", "line_to_line")
        return self


class PmuSection(PmuUnits, Observations):
    """At bus 7, `vm_7` is the voltage's magnitude, `va_7` its angle and `f_7` its frequency. The machine there gives
    the powers `p_7` and `q_7`, and a current of magnitude `im_7` and angle `ia_7`. `p_7_to_8` flows into a branch. In
    `quantities` and `noise`, the likes of `vm` and `p` stand for every PMU's."""

    buses: Annotated[list[Count], Field(min_length=1)] | None = None
    """Where the PMUs are. By default wherever the file has columns, and without a file at the machines."""
    frequency_lag: Positive = 0.05
    """The time constant, in seconds, by which a PMU's frequency lags the rate of its angle."""
    noise: PlainNoise = {}  # type: ignore[assignment]
    """The standard deviation of each sample's noise, in the records' units. Where it is not given it is 1e-4 pu, 0.01°
    and 1 mHz for a voltage, and 5e-4 pu and 0.03° for currents and powers. For a file of ambient records it is fitted
    from there."""


class GridOptimiserSection(Optimiser):
    tolerance: Positive = 0.02
    """The norm of the scaled gradient at which a fit has converged: roughly a share of a standard error."""


class PmuFit(SeriesSettings):
    """What is fitted to the PMUs' records, and how."""

    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = 200
    """The size of the ensemble. An ambient fit with `model.linear` needs none."""
    score: Rule = Rule()
    parameters: dict[str, Number | Fitted] = {}
    """`H` is every machine's and `H_3` that at bus 3, and likewise for any device's parameter. A number replaces the
    file's value, and a table is fitted. `load_noise` is the loads' relative standard deviation: by default fitted
    along with any other parameter, but 0 if there are events."""
    forcing: LoadNoiseSection = LoadNoiseSection()
    case: CaseSection = CaseSection()
    uncertainty: Statistics = Statistics()
    events: Annotated[list[Event], Field(max_length=1000)] = []
    observations: PmuSection = PmuSection()
    optimiser: GridOptimiserSection = GridOptimiserSection()
    truth: dict[str, Number] = {}
    """True values. With this table and no file of records, a fit makes its own, taking the rest from the DYR file."""
