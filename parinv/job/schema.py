"""The parts of a job's schema that every kind of problem shares. Each field's docstring is its documentation."""

import re
from datetime import time
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from parinv.base.settings import MAX_SCENARIOS, Count, File, Positive, Section
from parinv.inference.settings import Optimiser
from parinv.scores.rule import Rule

Clock = Annotated[
    str,
    Field(pattern=r"^(\d{1,3}-)?\d{1,4}:\d\d:\d\d$"),
    BeforeValidator(lambda value: str(value) if isinstance(value, time) else value),  # TOML's own, without quotes
]
SlurmName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.,+@-]+$")]


def _as_for_slurm(memory: str) -> str:
    if not re.fullmatch(r"[0-9]+[KMGT]?", memory):
        raise ValueError('write a whole number and K, M, G or T, as in "2G" or "1500M"')
    return memory


class ResourcesSection(Section):
    ranks: Count = 1
    """The MPI ranks that `parinv submit` asks for, and that `parinv check` says what to expect on."""
    nodes: Count | None = None
    """The nodes that it asks for; by default Slurm decides."""
    groups: Count | None = None
    """The groups that divide the work, as by `--groups`."""
    wall_time: Positive | Clock | None = None
    """Seconds, or "[days-]hours:minutes:seconds". Any run saves and stops before it; `submit` asks for an hour."""
    warning: Annotated[Count, Field(le=65535)] | None = None
    """Seconds before Slurm's limit at which it sends SIGUSR1; by default a tenth of the limit, at most 300."""
    requeues: Annotated[int, Field(ge=0)] = 10
    """How often a submitted job that runs out of time puts itself back in the queue."""
    array_tasks: Count = 1000
    """The most tasks among which `submit --array` divides a sweep. It must be below Slurm's MaxArraySize."""
    memory_per_rank: Annotated[str, AfterValidator(_as_for_slurm)] | None = None
    """As in "4G". `submit` asks for it, and the default layout and solver keep within it."""
    partition: SlurmName | None = None
    """Slurm's partition."""
    account: SlurmName | None = None
    """Slurm's account."""
    qos: SlurmName | None = None
    """Slurm's quality of service."""
    mpi: SlurmName | None = None
    """srun's `--mpi` plug-in, such as "pmix"; by default the site's."""

    @property
    def bytes_per_rank(self) -> int | None:
        """As for Slurm, a bare number is in M."""
        if not self.memory_per_rank:
            return None
        number = self.memory_per_rank.rstrip("KMGT")
        return int(number) * 1024 ** " KMGT".index(self.memory_per_rank.removeprefix(number) or "M")

    @property
    def seconds(self) -> float | None:
        if not isinstance(self.wall_time, str):
            return self.wall_time
        parts = reversed(self.wall_time.replace("-", ":").split(":"))
        return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


class SweepPlot(Section):
    x: str
    """A column of sweep.csv."""
    y: list[str]
    """Columns, a panel each. Cases that share an x and a line are averaged."""
    lines: list[str] = []
    """Columns whose values tell the lines apart."""
    rows: str | None = None
    """A column whose values get a row of panels each."""


class SweepSection(Section):
    job: File | None = None
    """The job to vary; by default this file."""
    cases: list[dict[str, Any]] = []
    """A list of cases, each a table of the keys that it changes, and optionally a `label`."""
    product: dict[str, Any] = {}
    """A list of values for each of some keys. Every case runs with every combination."""
    seeds: Annotated[Count, Field(le=100_000)] | list[int] | None = None
    """Seeds to combine with those, or how many."""
    ranks_per_case: Count = 1
    """The size of the teams among which the ranks are divided."""
    plot: SweepPlot | None = None
    """What the report draws; by default the answer against a key that is varied."""
    figures: list[str] = []
    """Figures of the first 16 cases to show in the report, by name, such as "field" or "ranks"."""


class SweepJob(Section):
    """The part of a job that the sweep itself reads."""

    sweep: SweepSection
    resources: ResourcesSection = ResourcesSection()


class Job(Section):
    seed: Annotated[int, Field(ge=0)] = 1
    """Keys every random draw."""
    scenarios: Annotated[Count, Field(le=MAX_SCENARIOS)] = 64
    """The size of the ensemble."""
    score: Rule = Rule()
    optimiser: Optimiser = Optimiser()
    resources: ResourcesSection = ResourcesSection()
    sweep: SweepSection | None = None

    def further_inputs(self) -> dict[str, Any]:
        """What its answer depends on, beside the keys and the files that count for every job."""
        return {}
