"""The schema of a job that recovers a field."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from parinv.base.settings import Count, File, LowerCase, NonNegative, Number, Positive, Section
from parinv.inference.settings import Uncertainty
from parinv.job.field.wells_schema import WellsSection
from parinv.job.schema import Job

FIELD_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xyz", ".xlsx", ".asc", ".tif", ".tiff")

Point = Annotated[list[Number], Field(min_length=2, max_length=3)]
Lengths = Positive | Annotated[list[Positive], Field(min_length=2, max_length=3)]


class FieldFile(Section):
    file: File
    """A table with the columns x, y[, z] and a value, an ESRI ASCII grid, or a GeoTIFF."""
    column: str | None = None
    """The column of values, if the table has several."""
    log: bool | None = None
    """Take the logarithm of the values; by default, if their column is called k, permeability or the like."""


def _recognise_file(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) and value.lower().endswith(FIELD_SUFFIXES) else value


Spatial = Annotated[Number | str | FieldFile, BeforeValidator(_recognise_file)]
"""A number, a formula in x, y and z, or a file."""


class Box(Section):
    cells: Annotated[list[Count], Field(min_length=2, max_length=3)]
    """Along each axis."""
    lower: Point | None = Field(None, alias="from")
    """The lowest corner; by default the origin."""
    upper: Point | None = Field(None, alias="to")
    """The opposite corner; by default 1 on each axis."""

    @model_validator(mode="after")
    def _has_volume(self) -> Self:
        lower, upper = self.lower or [0.0] * len(self.cells), self.upper or [1.0] * len(self.cells)
        if not len(lower) == len(upper) == len(self.cells):
            raise ValueError("cells, from and to must have the same length")
        if any(low >= high for low, high in zip(lower, upper, strict=True)):
            raise ValueError("to must be greater than from on each axis")
        return self


class FieldModelSection(Section):
    mesh: Box | File = Box(cells=[64, 64])
    """A Gmsh file, or a box."""


class ScriptModel(FieldModelSection):
    kind: Annotated[Literal["pde"], LowerCase]
    """The equation comes from the Python script that calls `parinv.cli.main(physics)`."""


class DarcyModel(FieldModelSection):
    kind: Annotated[Literal["darcy"], LowerCase]
    """Steady flow in a confined aquifer."""
    head: dict[str, Spatial] = {}
    """The head on boundaries, by name or tag. At least one is needed."""
    inflow: dict[str, Spatial] = {}
    """exp(m) ∇u·n on boundaries. Those with neither head nor inflow are closed."""
    degree: Literal[1, 2, 3] = 2
    """Of the elements for the head. The field is linear on each element."""

    @model_validator(mode="after")
    def _is_anchored(self) -> Self:
        if not self.head:
            raise ValueError("give the head on at least one boundary, as in head = { top = 1.0 }")
        return self


class ForcingSection(Section):
    mean: Spatial = 0.0
    """The mean recharge."""
    std: NonNegative = 0.0
    """Its standard deviation at a point."""
    length: Lengths | None = None
    """The correlation length, or one for each axis; by default a fifth of the mesh's longest side."""
    kernel: Annotated[Literal["squared-exponential", "exponential", "matern"], LowerCase] = "squared-exponential"
    """How correlation falls with distance."""
    smoothness: Annotated[Number, Field(ge=0.1, le=100)] = 1.5
    """ν of the Matérn kernel."""
    nugget: NonNegative = 0.0
    """The variance of independent patches, each 1/64 of the mesh's extent along every axis."""


class PriorSection(Section):
    mean: Spatial | None = None
    """Of ln k. By default the mean of `measured`, 0 in a dimensionless problem, and else derived from the wells."""
    std: Positive | None = None
    """Of ln k; by default 1."""
    range: Lengths | None = None
    """Where correlation has fallen to 0.14, or one for each axis; by default half the mesh's extent."""
    gamma: Positive | None = None
    """With `delta`, in place of `std` and `range`: the covariance is (−γ ∇·Θ∇ + δ)⁻²."""
    delta: Positive | None = None
    """See `gamma`."""
    theta: list[Point] | None = None
    """The anisotropy Θ, a symmetric positive definite matrix; by default the identity."""
    measured: Annotated[FieldFile | None, BeforeValidator(_recognise_file)] = None
    """A table of permeabilities measured at points, on which the prior is conditioned."""
    measured_error: Positive = 0.1
    """The standard deviation of their error, in ln k."""
    informed: Annotated[list[Point], Field(max_length=1000)] = []
    """Points near which the paper's informed prior is shown the true field."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.gamma is None) != (self.delta is None):
            raise ValueError("gamma and delta go together")
        if self.gamma and (self.std or self.range):
            raise ValueError("give either std and range, or gamma and delta")
        if self.theta is not None:
            square = self.theta and all(len(row) == len(self.theta) for row in self.theta)
            theta = np.array(self.theta if square else [[0.0]])
            if (theta != theta.T).any() or np.linalg.eigvalsh(theta).min() <= 0:
                raise ValueError("theta must be a symmetric positive definite matrix")
        return self


class TruthSection(Section):
    field: Spatial
    """The true ln k, or "prior" for a draw from the prior."""


class PredictionsSection(Section):
    file: File | None = None
    """A table of further wells, laid out like the observed ones. Any readings in it are held out, to verify."""
    scenarios: Annotated[Count, Field(ge=2, le=1_000_000)] | None = None
    """Fresh scenarios for predictions; by default 2,000 for a linear equation, and 128 for another."""


class SolverSection(Section):
    path: Annotated[Literal["auto", "scenarios", "modes", "reciprocity"], LowerCase] = "auto"
    """What the solves are for. All paths are exact, and "auto" takes the cheapest."""
    method: Annotated[Literal["auto", "direct", "multigrid"], LowerCase] = "auto"
    """The linear solver; "auto" takes the direct one if its factor fits in memory."""


class FieldJob(Job):
    model: FieldModelSection
    forcing: ForcingSection = ForcingSection()
    prior: PriorSection = PriorSection()
    observations: WellsSection = WellsSection()
    truth: TruthSection | None = None
    predictions: PredictionsSection = PredictionsSection()
    solver: SolverSection = SolverSection()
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
        if not (self.observations.file or self.predictions.file):
            self.refuse_idle("without observations.file or predictions.file", "observations.columns")
        if self.score.kind != "dawid-sebastiani":
            self.refuse_idle(f"under the {self.score.kind} score", "observations.noise_floor")
        if not self.uncertainty.enabled:
            self.refuse_idle("unless uncertainty.enabled is true", "uncertainty.max_rank")
            if self.uncertainty.samples:
                self.refuse_idle("unless uncertainty.enabled is true", "uncertainty.samples")
        return self


class DarcyJob(FieldJob):
    model: DarcyModel


class ScriptJob(FieldJob):
    model: ScriptModel
