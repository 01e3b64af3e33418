"""The job of kind "equations"."""

from typing import Annotated, Literal, Self

from mpi4py import MPI
from pydantic import model_validator

from parinv.base.formulas import names_in
from parinv.base.settings import File, LowerCase, Name, Number
from parinv.inference.guesses import StatedNumber
from parinv.inference.settings import Statistics, Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.job.schema import Job
from parinv.problem.definition import Problem, Term
from parinv.problem.roles import Physics
from parinv.series.equations import Equations
from parinv.series.settings import EquationsSection, Forcing, Input, ScreenedObservations, SeriesSettings


class ModelSection(EquationsSection):
    kind: Annotated[Literal["equations"], LowerCase]


class EquationsJob(SeriesSettings, Job):
    model: ModelSection
    parameters: dict[Name, Number | Scalar | StatedNumber] = {}
    """A number is known, a *Scalar* is fitted, and a *Guess* is refined."""
    forcing: dict[Name, Forcing] = {}
    inputs: dict[Name, Input] = {}
    observations: ScreenedObservations = ScreenedObservations()
    uncertainty: Statistics = Statistics()

    @model_validator(mode="after")
    def _uses_its_keys(self) -> Self:
        if not self.forcing and self.scenarios != 1:
            self.refuse_idle("without a random [forcing], since there is only one path", "scenarios")
        if self.features and not self.features.pool:
            self.refuse_idle("without features.pool", "features.hop")
        for name, entry in self.inputs.items():
            if entry.column and not entry.file:
                raise ValueError(
                    f"inputs.{name}.column has no effect without inputs.{name}.file; observations.columns names the "
                    "columns of the observations"
                )
            if not self.may_read(name):
                raise ValueError(f"inputs.{name} has no effect, because no formula uses it")
        self.refuse_idle_readings(*self.other_files)
        return self

    def may_read(self, name: str) -> bool:
        model = self.model
        tables = (model.rates, model.constraints, model.definitions, model.outputs)
        formulas: list[object] = [formula for table in tables for formula in table.values()]
        formulas += [formula for entry in self.forcing.values() for formula in (entry.mean, entry.std)]
        return any(name in names_in(formula) for formula in formulas if isinstance(formula, str))

    @property
    def other_files(self) -> list[File | None]:
        """Of records, beside the observations."""
        return [entry.file for entry in self.inputs.values()]


def equations_problem(job: EquationsJob, world: MPI.Intracomm) -> Problem:
    terms, uncertainty = [term_of(job, equations_of(job))], Uncertainty(guesses=job.uncertainty.guesses)
    return Problem(
        scalars_of(job), terms, truth=job.truth, scan=job.scan, optimiser=job.optimiser, uncertainty=uncertainty
    )


def scalars_of(job: EquationsJob) -> dict[str, Scalar]:
    return {name: entry for name, entry in job.parameters.items() if isinstance(entry, Scalar)}


def equations_of(job: EquationsJob) -> Equations:
    constants = {name: entry for name, entry in job.parameters.items() if not isinstance(entry, Scalar)}
    return Equations(
        **job.model.model_dump(exclude={"kind"}), forcing=job.forcing, inputs=job.inputs, constants=constants
    )


def term_of(job: EquationsJob, physics: Physics) -> Term:
    section = job.observations
    return Term(
        physics,
        section,
        section.noise,
        score=job.score,
        scenarios=job.scenarios if job.forcing else None,
        held_out=section.held_out,
        features=job.features,
        window=section.window,
        cut=section.cut,
        screen=section.screen,
    )
