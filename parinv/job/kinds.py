"""The kinds of job: for each a schema, and a builder that turns it into a `Problem`."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from parinv.base import stack
from parinv.job.schema import Job

if TYPE_CHECKING:
    from mpi4py import MPI

    from parinv.problem.definition import Problem


@dataclass(frozen=True)
class Kind:
    """Where they are. They are imported late, so that a job loads only the models that it needs."""

    schema_name: str
    builder_name: str
    has_mesh: bool = False

    def schema(self) -> type[Job]:
        with stack.explained():
            return resolve_name(self.schema_name)

    def problem(self, job: Job, world: "MPI.Intracomm", physics: Callable[..., Any] | None = None) -> "Problem":
        """Every rank calls it."""
        with stack.explained():
            build = resolve_name(self.builder_name)
        return build(job, physics) if self.has_mesh else build(job, world)


KINDS = {
    "darcy": Kind("parinv.job.field:DarcyJob", "parinv.job.field:field_problem", has_mesh=True),
    "pde": Kind("parinv.job.field:ScriptJob", "parinv.job.field:field_problem", has_mesh=True),
    "equations": Kind("parinv.job.equations:EquationsJob", "parinv.job.equations:equations_problem"),
    "grid": Kind("parinv.job.grid:GridJob", "parinv.job.grid:grid_problem"),
    "plant": Kind("parinv.job.plant:PlantJob", "parinv.job.plant:plant_problem"),
}
CORRECTION = Kind("parinv.job.correction:CorrectionJob", "parinv.job.correction:correction_problem")


def kind_of(document: dict[str, Any]) -> Kind | None:
    """Of a job, as written or as resolved."""
    model = document.get("model")
    name = str(model.get("kind", "")).lower() if isinstance(model, dict) else ""
    return CORRECTION if name == "equations" and "correction" in document else KINDS.get(name)
