"""The jobs of kind "darcy" and "pde", which recover a field."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Discriminator, Tag, ValidationError, model_validator

from parinv.base.errors import InputError
from parinv.base.settings import Count, File, LowerCase, NonNegative, Section
from parinv.data.well_settings import Surveys
from parinv.groundwater.darcy import Aquifer, Darcy, field_names
from parinv.groundwater.modflow_files import input_files
from parinv.groundwater.settings import Stresses
from parinv.inference.guesses import StatedSize, one_or_by_name
from parinv.inference.settings import RecordErrors, Uncertainty
from parinv.job.schema import Job
from parinv.pde.model import Pde
from parinv.pde.settings import BoxMesh, Field, FieldForcing, OutlineMesh, Solver, Spatial
from parinv.problem.definition import Problem, Term

STORAGE = "s"
"""The name of the field of ln S."""
_OneNoise = NonNegative | StatedSize
_Noise = Annotated[
    Annotated[_OneNoise, Tag("for all")] | Annotated[dict[str, _OneNoise], Tag("by name")],
    Discriminator(one_or_by_name),
]


class ScriptModel(Section):
    kind: Annotated[Literal["pde"], LowerCase]
    """The equation comes from the Python script that calls `parinv.cli.main(physics)`."""
    mesh: BoxMesh | OutlineMesh | File = BoxMesh(cells=[64, 64])
    """A box, an outline to be meshed, or a Gmsh file."""


class DarcyModel(Aquifer):
    kind: Annotated[Literal["darcy"], LowerCase]
    """Flow in an aquifer."""
    mesh: BoxMesh | OutlineMesh | File = BoxMesh(cells=[64, 64])
    """A box, an outline to be meshed, or a Gmsh file."""


class WellsSection(RecordErrors, Surveys):
    noise: _Noise = 0.0
    """The standard deviation of a reading's error: one for all, or by well and for the `others`."""
    noise_floor: NonNegative | None = None
    """The least noise that the default score assumes, whatever the data say."""
    screen: bool = True
    """Set aside the readings that the others contradict, and name them."""


class TrueField(Section):
    field: Spatial | list[Spatial]
    """The true ln k, or "prior" for a draw from the prior; or a list with one for each layer."""
    storage: Spatial | None = None
    """Likewise the true ln S, where model.storage is a field; by default a draw from its prior."""


class PredictionsSection(Section):
    file: File | None = None
    """A table of further wells, laid out like the observed ones. Any readings in it are held out, to verify."""
    tests: dict[str, File] = {}
    """Or the records of further pumping tests, by name."""
    scenarios: Annotated[Count, pydantic.Field(ge=2, le=1_000_000)] | None = None
    """Fresh scenarios for predictions; by default 2,000, or 128 where each needs a Newton solve."""


class FieldJob(Job):
    model: DarcyModel | ScriptModel
    forcing: FieldForcing = FieldForcing()
    prior: Field = Field()
    observations: WellsSection = WellsSection()
    truth: TrueField | None = None
    predictions: PredictionsSection = PredictionsSection()
    solver: Solver = Solver()
    uncertainty: Uncertainty = Uncertainty()

    @model_validator(mode="after")
    def _uses_every_key(self) -> Self:
        # A std that is given as 0 switches the forcing off for one run, or for one case of a sweep.
        if "std" not in self.forcing.model_fields_set:
            self.refuse_idle("without forcing.std", "forcing.length", "forcing.kernel")
        if self.forcing.kernel != "matern":
            self.refuse_idle('unless forcing.kernel is "matern"', "forcing.smoothness")
        if not self.prior.measured:
            self.refuse_idle("without prior.measured", "prior.measured_error")
        if self.prior.informed and not self.truth:
            raise ValueError("prior.informed looks at [truth]; for real measurements, give prior.measured")
        if not (self.observations.file or self.observations.tests):
            self.refuse_idle("without observations.file", "observations.screen")
        if not (self.observations.file or self.observations.tests or self.observations.wells or self.predictions.file):
            self.refuse_idle("without observations.file or predictions.file", "observations.columns")
        if self.score.kind != "dawid-sebastiani":
            self.refuse_idle(f"under the {self.score.kind} score", "observations.noise_floor")
        if not self.uncertainty.enabled:
            self.refuse_idle("unless uncertainty.enabled is true", "uncertainty.max_rank")
            if self.uncertainty.samples:
                self.refuse_idle("unless uncertainty.enabled is true", "uncertainty.samples")
        return self


class DarcyJob(Stresses, FieldJob):
    model: DarcyModel

    @property
    def darcy(self) -> Darcy:
        stated = {key: getattr(self.model, key) for key in Aquifer.model_fields}
        stated |= {key: getattr(self, key) for key in Stresses.model_fields}
        stated |= {"storage": STORAGE} if isinstance(self.model.storage, Field) else {}
        return Darcy.model_validate(
            stated | {"layers": [each.model_copy(update={"prior": None}) for each in self.layers]}
        )

    @model_validator(mode="after")
    def _is_one_aquifer(self) -> Self:
        try:
            self.darcy  # noqa: B018
        except ValidationError as error:
            raise ValueError("model: " + error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        if isinstance(self.model.storage, Field) and self.model.storage.mean is None:
            raise ValueError('model.storage: a field needs the mean of ln S, as in mean = "ln(0.05)"')
        if isinstance(self.model.storage, Field) and isinstance(mean := self.model.storage.mean, float) and mean > 0:
            raise ValueError(f'model.storage.mean: this is ln S, which cannot be above 0; write "ln({mean:g})"')
        if self.truth and not isinstance(self.model.storage, Field):
            self.refuse_idle("unless model.storage is a field", "truth.storage")
        if self.model.modflow:
            self.refuse_idle("beside model.modflow", "model.mesh")
        if not self.uncertainty.enabled:
            self.refuse_idle("unless uncertainty.enabled is true", "forecasts")
        return self

    def further_inputs(self) -> dict[str, Any]:
        files = {"the files of model.modflow": input_files(self.model.modflow)} if self.model.modflow else {}
        return files | self.solver.answer_keys


class ScriptJob(FieldJob):
    model: ScriptModel


def field_problem(job: FieldJob, physics: Callable[..., Any] | None) -> Problem:
    model, wells, further = job.model, job.observations, job.predictions
    darcy = job.darcy if isinstance(job, DarcyJob) else None
    if not (equation := darcy or physics) or (darcy and physics):
        raise InputError('model.kind = "pde" goes with a script that gives the equation: python SCRIPT invert JOB')
    alike = {key: getattr(wells, key) for key in ("columns", "wells", "quantity", "origin", "day_first")}
    term = Term(
        Pde(equation, model.mesh, job.forcing, job.solver, fresh_scenarios=further.scenarios),
        wells,
        wells.noise,
        score=job.score,
        scenarios=job.scenarios,
        held_out=Surveys(file=further.file, tests=further.tests, **alike) if further.file or further.tests else None,
        errors=RecordErrors(
            **{key: getattr(wells, key) for key in RecordErrors.model_fields.keys() & wells.model_fields_set}
        ),
        noise_floor=wells.noise_floor,
        screen=wells.screen,
    )
    names, layers = field_names("m", darcy.layer_count if darcy else 1), job.layers if isinstance(job, DarcyJob) else []
    truths = (
        job.truth.field
        if job.truth and isinstance(job.truth.field, list)
        else [job.truth and job.truth.field] * len(names)
    )
    for key, given in {"layers": layers, "truth.field": truths}.items():
        if given and len(given) != len(names):
            raise InputError(f"{key}: the model has {len(names)} layer(s), and this has {len(given)}")
    priors = [layer.prior or job.prior for layer in layers] or [job.prior] * len(names)
    truth = dict(zip(names, truths, strict=True)) if job.truth else None
    unknowns = dict(zip(names, priors, strict=True))
    if isinstance(storage := getattr(model, "storage", None), Field):
        unknowns[STORAGE] = storage
        if truth and job.truth:
            truth[STORAGE] = "prior" if job.truth.storage is None else job.truth.storage
    return Problem(unknowns, [term], truth=truth, optimiser=job.optimiser, uncertainty=job.uncertainty)
