"""A dynamic model as a study takes it, wherever its equations came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from parinv.data.records import Records
from parinv.dynamics import Process, Start, System
from parinv.inference.unknowns import Scalar


@dataclass(frozen=True)
class Problem:
    system: System
    """Its outputs are all that can be measured."""
    start: Start
    dt: float
    scheme: str | None
    """The one that the job names."""
    parameters: Mapping[str, Scalar]
    """In the order of the system's."""
    measured: Sequence[str]
    """What is measured unless the job or its file says otherwise."""
    processes: Mapping[str, Process] = field(default_factory=dict)
    """The system's random series."""
    schedules: Mapping[str, Records] = field(default_factory=dict)
    """The records that hold each known series. Those of the others are the observations."""
    longest_gaps: Mapping[str, float] = field(default_factory=dict)
    """For some known series, the length up to which any gap may be bridged."""
    undeclared: Mapping[str, str] = field(default_factory=dict)
    """For each series that is taken for an input only because nothing declares it, what to say if it has no column."""
    first_row: Sequence[str] = ()
    """The states that start from their measured value, where the records have one at time 0."""
    sensors: Mapping[str, str] = field(default_factory=dict)
    """For each quantity whose noise is fitted, the parameter that it is in proportion to."""
    records: Records | None = None
    """The job's observations, if building the problem has read them."""
    held_out: Records | None = None
    """Likewise those that are held out."""
    default_scheme: str = "tr-bdf2"
    """Of second order, and unlike the trapezoid it does not ring where the equations are stiff."""
    halvings: int = 0
    """How often every step that `dt` and the records give is cut in two."""

    @property
    def scheme_used(self) -> str:
        return self.scheme or self.default_scheme

    @property
    def known(self) -> list[str]:
        return [name for name in self.system.series if name not in self.processes]
