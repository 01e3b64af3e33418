"""The job of kind "plant"."""

from typing import Annotated, Literal, Self

from mpi4py import MPI
from pydantic import model_validator

from parinv.base.parallel import together
from parinv.base.settings import LowerCase
from parinv.grid.plant.builder import Plant
from parinv.grid.plant.settings import PlantFit, PlantSettings
from parinv.job.schema import Job
from parinv.problem.definition import Problem


class PlantSection(PlantSettings):
    kind: Annotated[Literal["plant"], LowerCase]


class PlantJob(PlantFit, Job):
    model: PlantSection

    @model_validator(mode="after")
    def _has_one_path(self) -> Self:
        self.refuse_idle("on a play-in, which has one path", "scenarios", "score")
        self.refuse_idle("on a play-in, whose steps end when they gain nothing", "optimiser.tolerance")
        return self


def plant_problem(job: PlantJob, world: MPI.Intracomm) -> Problem:
    stated = {key: getattr(job, key) for key in job.model_fields_set & PlantFit.model_fields.keys()}
    with together(world):
        return Plant(**job.model.model_dump(exclude={"kind"})).problem(**stated)
