"""The kinds of problem, and what each must be able to do."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from parinv.base import stack
from parinv.job.schema import Job

if TYPE_CHECKING:
    from mpi4py import MPI

    from parinv.inference.run import Run
    from parinv.storage.results import Result


class Study(Protocol):
    """A job with its files read. Every rank builds one, from the job and the `Run`, and calls one command."""

    def invert(self) -> "Result": ...

    def simulate(self) -> "Result": ...

    def check(self) -> "Result": ...


@dataclass(frozen=True)
class Kind:
    """Where a kind's schema and study are. They are imported late, because Firedrake takes seconds to load."""

    schema_name: str
    study_name: str
    groups_name: str | None = None
    """What chooses the number of groups, for a kind whose ranks can share a mesh."""

    def schema(self) -> type[Job]:
        return _imported(self.schema_name)

    def study(self) -> Callable[[Any, "Run"], Study]:
        return _imported(self.study_name)

    def default_groups(self, job: Job, world: "MPI.Intracomm") -> int:
        return _imported(self.groups_name)(job, world) if self.groups_name else world.size


def _imported(name: str) -> Any:
    with stack.explained():
        return resolve_name(name)


_FIELD = "parinv.job.field.study:FieldStudy", "parinv.job.field.plan:default_groups"
KINDS = {
    "darcy": Kind("parinv.job.field.schema:DarcyJob", *_FIELD),
    "pde": Kind("parinv.job.field.schema:ScriptJob", *_FIELD),
    "equations": Kind("parinv.job.equations.schema:EquationsJob", "parinv.job.equations.model:equations_study"),
    "grid": Kind("parinv.job.grid.schema:GridJob", "parinv.job.grid.study:GridStudy"),
}
CORRECTION = Kind("parinv.job.correction.schema:CorrectionJob", "parinv.job.correction.study:CorrectionStudy")


def kind_of(document: dict[str, Any]) -> Kind | None:
    """Of a job, as written or as resolved."""
    model = document.get("model")
    name = str(model.get("kind", "")).lower() if isinstance(model, dict) else ""
    return CORRECTION if name == "equations" and "correction" in document else KINDS.get(name)
