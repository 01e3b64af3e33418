"""A dynamic model as it is simulated, wherever its equations came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from parinv.data.records import Records
from parinv.data.tables import Source
from parinv.dynamics import Process, Start, System
from parinv.dynamics.forcing import slope_of
from parinv.inference.unknowns import Scalar
from parinv.series.settings import Input


@dataclass(frozen=True)
class DynamicModel:
    system: System
    """Its outputs are all that can be measured."""
    start: Start
    dt: float
    scheme: str | None
    """The one that the user names."""
    parameters: Mapping[str, Scalar]
    """In the order of the system's."""
    measured: Sequence[str]
    """What is measured unless the data say otherwise."""
    processes: Mapping[str, Process] = field(default_factory=dict)
    """The system's random series."""
    schedules: Mapping[str, Records] = field(default_factory=dict)
    """The records that hold each known series. Those of the others are the observations."""
    inputs: Mapping[str, Input | Source | Records] = field(default_factory=dict)
    """What the user says of some known series."""
    undeclared: Mapping[str, str] = field(default_factory=dict)
    """For each series that is taken for an input only because nothing declares it, what to say if it has no column."""
    first_row: Sequence[str] = ()
    """The states that start from their measured value, where the records have one at time 0."""
    noise_units: Mapping[str, float] = field(default_factory=dict)
    """For some quantities, the noise that a value of 1 in a fitted noise stands for."""
    default_scheme: str = "tr-bdf2"
    """Of second order, and unlike the trapezoid it does not ring where the equations are stiff."""
    halvings: int = 0
    """How often every step that `dt` and the records give is cut in two."""

    @property
    def scheme_used(self) -> str:
        return self.scheme or self.default_scheme

    @property
    def known(self) -> list[str]:
        random = {*self.processes, *map(slope_of, self.processes)}
        return [name for name in self.system.series if name not in random]

    def longest_gap(self, name: str) -> float:
        """Up to which any gap in that known series may be bridged."""
        return entry.longest_gap if isinstance(entry := self.inputs.get(name), Input) else 0.0
