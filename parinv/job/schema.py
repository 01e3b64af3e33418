"""The parts of a job's schema that every kind of problem shares. Each field's docstring is its documentation."""

from datetime import time
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

MAX_SCENARIOS = 10_000_000


def locate(path: Path, info: ValidationInfo) -> Path:
    """Paths are relative to the job file; one given by --set may also be relative to the working folder."""
    context = info.context or {}
    given = path.expanduser()
    beside_job = (context.get("folder", Path()) / given).resolve()
    if path in context.get("typed", ()) and given.exists():
        if beside_job.exists() and beside_job != given.resolve():
            raise ValueError(f"it may mean {beside_job} or {given.resolve()}; give the whole path")
        return given.resolve()
    if not beside_job.is_file():
        raise ValueError(f"there is no file {beside_job}")
    return beside_job


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


File = Annotated[Path, AfterValidator(locate)]
Number = Annotated[float, BeforeValidator(_no_truth_value)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_truth_value), Field(ge=1)]
LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Section(BaseModel):
    """A table of the job. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def refuse_idle(self, because: str, *keys: str) -> None:
        """For validators: refuse any of these dotted keys that is not at its default, since it would have no effect."""
        for key in keys:
            *tables, name = key.split(".")
            section = reduce(getattr, tables, self)
            if getattr(section, name) != type(section).model_fields[name].default:
                raise ValueError(f"{key} has no effect {because}; remove it")


class ScoreSection(Section):
    kind: Annotated[Literal["dawid-sebastiani", "energy", "variogram", "hybrid", "least-squares"], LowerCase] = (
        "dawid-sebastiani"
    )
    """The scoring rule."""
    weight: Positive | None = None
    """The factor on each batch's score, against a prior. By default 1 for a log-density, and else automatic."""
    noise: bool = True
    """Whether sensor noise enters the predicted distribution."""
    fair: bool = False
    """Use the unbiased estimator of the energy or variogram score."""
    p: Annotated[Positive, Field(le=8)] = 2.0
    """The variogram's order."""
    weights: Literal["unit", "distance"] | list[list[NonNegative]] = "unit"
    """The variogram's weights: all 1, falling with the distance between outputs, or a matrix."""
    alpha: NonNegative = 0.1
    """The hybrid's factor on the energy score."""
    beta: NonNegative = 0.9
    """The hybrid's factor on the variogram score."""

    @property
    def is_log_density(self) -> bool:
        """Whether the score is on the scale of a log-likelihood, and so needs no weight against a prior."""
        return self.kind in ("dawid-sebastiani", "least-squares")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if isinstance(self.weights, list) and any(len(row) != len(self.weights) for row in self.weights):
            raise ValueError("weights must be a square matrix")
        if self.kind == "hybrid" and self.alpha == self.beta == 0:
            raise ValueError("alpha and beta are both zero")
        return self


class OptimiserSection(Section):
    tolerance: Positive = 1e-3
    """The norm of the scaled gradient at which a fit has converged."""
    max_iterations: Annotated[Count, Field(le=10_000_000)] = 1000
    """The fit stops, unconverged, after this many iterations."""
    petsc: dict[str, bool | int | float | str] = {}
    """PETSc options, such as `{ tao_monitor = true }`."""


Clock = Annotated[
    str,
    Field(pattern=r"^(\d{1,3}-)?\d{1,4}:\d\d:\d\d$"),
    BeforeValidator(lambda value: str(value) if isinstance(value, time) else value),  # TOML's own, without quotes
]
SlurmName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.,+@-]+$")]


class ResourcesSection(Section):
    ranks: Count = 1
    """The MPI ranks that `parinv submit` asks for."""
    nodes: Count | None = None
    """The nodes that it asks for; by default Slurm decides."""
    groups: Count | None = None
    """Scenario groups, as by `--groups`."""
    wall_time: Positive | Clock | None = None
    """Seconds, or "[days-]hours:minutes:seconds". Any run saves and stops before it; `submit` asks for an hour."""
    warning: Annotated[Count, Field(le=65535)] | None = None
    """Seconds before Slurm's limit at which it sends SIGUSR1; by default a tenth of the limit, at most 300."""
    requeues: Annotated[int, Field(ge=0)] = 10
    """How often a submitted job that runs out of time puts itself back in the queue."""
    memory_per_rank: Annotated[str, Field(pattern=r"^\d+[KMGT]?$")] | None = None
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
    score: ScoreSection = ScoreSection()
    optimiser: OptimiserSection = OptimiserSection()
    resources: ResourcesSection = ResourcesSection()
    sweep: SweepSection | None = None
