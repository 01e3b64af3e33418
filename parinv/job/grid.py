"""The job of kind "grid"."""

from typing import Annotated, Literal, Self

from mpi4py import MPI
from pydantic import model_validator

from parinv.base.parallel import together
from parinv.base.settings import LowerCase
from parinv.grid.builder import Grid
from parinv.grid.settings import GridSettings, PmuFit
from parinv.job.schema import Job
from parinv.problem.definition import Problem


class GridSection(GridSettings):
    kind: Annotated[Literal["grid"], LowerCase]


class GridJob(PmuFit, Job):
    model: GridSection

    @model_validator(mode="after")
    def _reads_what_it_describes(self) -> Self:
        self.refuse_idle_readings()
        return self


def grid_problem(job: GridJob, world: MPI.Intracomm) -> Problem:
    stated = {key: getattr(job, key) for key in job.model_fields_set & PmuFit.model_fields.keys()}
    with together(world):
        return Grid(**job.model.model_dump(exclude={"kind"})).problem(**stated)
