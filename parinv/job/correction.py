"""The job of kind "equations" that has a `[correction]`."""

from dataclasses import replace
from typing import Annotated, Self

from mpi4py import MPI
from pydantic import ConfigDict, Field, model_validator

from parinv.base.errors import InputError
from parinv.base.settings import File, Number, Section
from parinv.correction import Corrected, Correction, FreeRun, TrueSystem
from parinv.job.equations import EquationsJob, equations_of, scalars_of, term_of
from parinv.problem.definition import Problem
from parinv.scores.rule import Rule
from parinv.series.settings import Recording

NAME = "[correction]"
"""Of the unknown. No parameter can have it."""


class ValidationSection(Section):
    """Records that the fit never sees, through which the corrected model runs freely."""

    file: File | None = None
    """By default `observations.held_out`, or the file of the observations with other `columns`."""
    columns: dict[str, str] | None = None
    """As `observations.columns`, which is the default."""
    settle: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    """The first share of each batch, which serves to find its hidden initial values and is not scored. With 0 they are
    those of the first fitted batch, and the whole record is scored."""


class CorrectionTruth(TrueSystem):
    """The true system: to make records from, and to compare with. Any other key is a parameter's true value."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number] = Field(init=False)


class CorrectionJob(EquationsJob):
    correction: Correction
    validation: ValidationSection | None = None
    truth: CorrectionTruth | None = None  # type: ignore[assignment]

    @model_validator(mode="after")
    def _is_deterministic(self) -> Self:
        if self.forcing:
            raise ValueError("[correction] needs known inputs, so it cannot be combined with a random [forcing]")
        scoring = [f"score.{key}" for key in Rule.model_fields if key != "kind" or self.score.kind != "least-squares"]
        because = "with a [correction], which fits the samples themselves by least squares from one start"
        self.refuse_idle(because, "features", "scan", "observations.cut", *scoring)
        because = "with a [correction], which takes every reading and estimates the noise from its residuals"
        self.refuse_idle(because, "observations.screen", "uncertainty.guesses")
        if self.correction.method == "adam":
            keys = ("optimiser.petsc", "optimiser.max_iterations")
            self.refuse_idle('with method = "adam", which is not TAO\'s and ends after evanescent.rounds', *keys)
        if self.validation and self.observations.held_out:
            self.refuse_idle("beside observations.held_out", "validation.file", "validation.columns")
        elif self.validation and self.validation.file is None and self.validation.columns is None:
            raise ValueError(
                "validation: give a file, or the columns of the observations' file that hold the validation record"
            )
        return self

    def may_read(self, name: str) -> bool:
        return self.correction.kind != "parameters" or super().may_read(name)

    @property
    def other_files(self) -> list[File | None]:
        return [*super().other_files, self.validation.file if self.validation else None]


def correction_problem(job: CorrectionJob, world: MPI.Intracomm) -> Problem:
    term = replace(term_of(job, Corrected(equations_of(job), NAME)), held_out=_free_run(job))
    truth = {**(job.truth.model_extra or {}), NAME: job.truth} if job.truth else None
    return Problem({**scalars_of(job), NAME: job.correction}, [term], truth=truth, optimiser=job.optimiser)


def _free_run(job: CorrectionJob) -> FreeRun | None:
    section, fitted = job.validation or ValidationSection(), job.observations
    if fitted.held_out or not job.validation:
        return FreeRun(fitted.held_out, section.settle) if fitted.held_out else None
    if not (file := section.file or fitted.file):
        raise InputError("validation.file is missing, and there is no observations.file to take the columns from")
    columns = fitted.columns if section.columns is None else section.columns
    timing = fitted.model_dump(include={"time_unit", "day_first", "interval"})
    return FreeRun(Recording(file=file, columns=columns, **timing), section.settle, stands_alone=True)
