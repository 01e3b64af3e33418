"""What a user states of one plant and its PMU. Each class is also a table of a job."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from parinv.base.settings import Count, File, NonNegative, Number, Positive, Section
from parinv.grid.settings import Fitted, PmuUnits
from parinv.inference.settings import Optimiser, Statistics


class PlantSettings(Section):
    dyr: File
    """A PSS/E DYR file that holds the plant's records."""
    bus: Count | None = None
    """The plant's bus in that file, if it holds several."""
    id: str | int | None = None
    """The machine's identifier, if that bus has several."""
    mva: Positive
    """The machine's rating, MBASE. All that is in per unit is on this base."""
    kv: Positive | None = None
    """The voltage between lines that is 1 pu at the PMU. Records in volts or amperes need it."""
    frequency: Positive = 60.0
    """The nominal frequency in Hz."""
    impedance: tuple[NonNegative, NonNegative] = (0.0, 0.0)
    """The RAW file's ZR and ZX. Only GENCLS needs the second."""
    step_up: tuple[NonNegative, NonNegative] = (0.0, 0.0)
    """The resistance and reactance between the machine and the PMU, if that is beyond a transformer."""
    ignore: list[str] = []
    """Models to run without, such as `["IEEEST"]`. Unsupported ones are otherwise refused."""
    dt: Positive = 0.01
    """The longest time step. Steps are shortened to land on samples."""


class PlantPmu(PmuUnits):
    file: File | None = None
    """The PMU's records: `time`, the voltage `vm`, its angle `va` or frequency `f`, and the powers `p` and `q` or the
    current `im` and its angle `ia`. Both count out of the plant."""
    columns: dict[str, str] = {}
    """The file's name for any of those, where it differs."""
    interval: Positive | None = None
    """The seconds between the rows of a file that has no times."""


class PlantEvent(Section):
    """A stretch of records at whose start the plant is at rest."""

    file: File | None = None
    """Its records; by default `observations.file`."""
    window: tuple[NonNegative, Positive] | None = None
    """Its first and last time, in seconds since the file's first row; by default all."""
    voltage_step: Number = 0.0
    """A step in the exciter's set point, in per unit, as in a staged test."""
    power_step: Number = 0.0
    """A step in the governor's set point, in per unit."""
    at: Positive | None = None
    """When that step is made, in seconds since the file's first row."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.window and self.window[1] <= self.window[0]:
            raise ValueError("the window must end after it begins")
        if bool(self.voltage_step or self.power_step) != bool(self.at):
            raise ValueError("a step needs both `at` and its size, voltage_step or power_step")
        return self


class PlantFit(Section):
    """What is fitted to the PMU's records."""

    parameters: dict[str, Number | Fitted] = {}
    """By their names in the plant's models, such as `H` or `KA`. A table is fitted, and goes into fitted.dyr. A number
    replaces the file's value, and is known. The file's other values are guesses."""
    events: Annotated[list[PlantEvent], Field(max_length=100)] = []
    """By default, all of `observations.file`."""
    observations: PlantPmu = PlantPmu()
    uncertainty: Statistics = Statistics()
    optimiser: Optimiser = Optimiser()
    truth: dict[str, Number] = {}
    """True values, to compare the estimate with."""
