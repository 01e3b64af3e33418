"""What a user states of a PDE's mesh, forcing and unknown fields. It needs no Firedrake."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, ConfigDict, model_validator

from parinv.base.settings import Count, File, LowerCase, Name, NonNegative, Number, Positive, Section
from parinv.data.shape_settings import Shapes
from parinv.inference.guesses import Guess, StatedLength, StatedNumber, StatedSize, stated

FIELD_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xyz", ".xlsx", ".asc", ".tif", ".tiff")

Point = Annotated[list[Number], pydantic.Field(min_length=2, max_length=3)]
Lengths = Positive | Annotated[list[Positive], pydantic.Field(min_length=2, max_length=3)]


class FieldFile(Section):
    """Values by position, from a file."""

    file: File
    """A table with the columns x, y[, z] and a value, an ESRI ASCII grid, or a GeoTIFF."""
    column: str | None = None
    """The column of values, if the table has several."""
    log: bool | None = None
    """Take the logarithm of the values; by default, if their column is called k, permeability or the like."""
    scale: Number = 1.0
    """A factor on the values, before any logarithm: for other units, say."""
    shift: Number = 0.0
    """What is then added."""


def _recognise_file(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) and value.lower().endswith(FIELD_SUFFIXES) else value


Spatial = Annotated[Number | str | FieldFile, BeforeValidator(_recognise_file)]
"""A number, a formula in x, y and z, or a file."""


Series = Annotated[list[tuple[Number, Number]], pydantic.Field(min_length=1)]
"""[[time, value], ...]. Each value holds until the next time."""


class WeatherFile(Section):
    """A rate in time, from a file."""

    file: File
    """A table of times or dates, and values. Each holds until the next row."""
    column: str | None = None
    """The column of values, if the table has several."""
    scale: Positive = 1.0
    """A known factor on them. A unit in the column's title, such as mm, is converted to `model.units` by itself."""
    share: Positive | StatedLength = 1.0
    """How much of it reaches the water table: a guess."""


Weather = Annotated[WeatherFile, BeforeValidator(_recognise_file)]


class BoxMesh(Section):
    """A rectangle or a brick, whose boundaries are left, right, bottom, top and in three dimensions front and back.

    In Python, `from` and `to` are `lower` and `upper`.
    """

    model_config = ConfigDict(populate_by_name=True)

    cells: Annotated[list[Count], pydantic.Field(min_length=2, max_length=3)]
    """Along each axis."""
    lower: Point | None = pydantic.Field(None, alias="from")
    """The lowest corner; by default the origin."""
    upper: Point | None = pydantic.Field(None, alias="to")
    """The opposite corner; by default 1 on each axis."""

    @model_validator(mode="after")
    def _has_volume(self) -> Self:
        lower, upper = self.lower or [0.0] * len(self.cells), self.upper or [1.0] * len(self.cells)
        if not len(lower) == len(upper) == len(self.cells):
            raise ValueError("cells, from and to must have the same length")
        if any(low >= high for low, high in zip(lower, upper, strict=True)):
            raise ValueError("to must be greater than from on each axis")
        return self


class OutlineMesh(Section):
    """Triangles that parinv makes, as in `OutlineMesh(outline="basin.gpkg", size=200)`.

    They follow an aquifer's rivers, and shrink towards its pumping wells. The rim is the boundary `outer`, and that of
    any holes is `holes`, except where `boundaries` name parts of them.
    """

    outline: Shapes | None = None
    """A polygon, which may have holes."""
    radius: Positive | None = None
    """Or a disc, centred on the pumping wells."""
    size: Positive | None = None
    """Of the largest elements; by default about 2,500 of those would cover it."""
    holes: Shapes | None = None
    """Polygons to cut out."""
    boundaries: dict[str, Shapes] = {}
    """Lines along the rim or inside it, by name, for heads and inflows."""

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if bool(self.outline) == bool(self.radius):
            raise ValueError("give either an outline or a radius")
        return self


class Zone(Section):
    """A part of the plan view in which a field has a mean of its own."""

    outline: Shapes
    """Polygons. Where zones overlap, the later one counts."""
    mean: Spatial | StatedNumber | None = None
    """Of ln k. `{ guess = 3, std = 1 }` lets the zone's level move; by default it is estimated about the field's."""

    @model_validator(mode="after")
    def _has_a_normal_prior(self) -> Self:
        if isinstance(self.mean, Guess) and not self.mean.std:
            raise ValueError("this mean is a logarithm already, so give its guess a std")
        return self


class FieldForcing(Section):
    """The random field ξ that drives a PDE, such as a recharge: Gaussian, and drawn anew for each scenario and survey.

    A plain number for `mean`, `std` or `length` is a guess. In Python each may also name a `Scalar`.
    """

    mean: Spatial | StatedNumber = 0.0
    """The mean recharge."""
    std: NonNegative | Name | StatedSize = 0.0
    """Its standard deviation at a point."""
    length: Lengths | Name | StatedLength | None = None
    """The correlation length, or one for each axis; by default a fifth of the mesh's longest side."""
    kernel: Annotated[Literal["squared-exponential", "exponential", "matern"], LowerCase] = "squared-exponential"
    """How correlation falls with distance."""
    smoothness: Annotated[Number, pydantic.Field(ge=0.1, le=100)] = 1.5
    """ν of the Matérn kernel."""
    duration: Positive | StatedLength | None = None
    """With a storage, the time over which it is correlated; by default one interval of the records."""
    rain: Weather | None = None
    """With a storage, a series that is added to the mean."""
    evaporation: Weather | None = None
    """Likewise, one that is taken away."""
    nugget: NonNegative = 0.0
    """The variance of independent patches, each 1/64 of the mesh's extent along every axis."""


class Field(Section):
    """An unknown function of position, such as ln k, with a Gaussian prior: `Field(mean=-9, std=1.5, range=800)`.

    It is linear on each element of the mesh of the model that uses it. A plain `std` or `range` is a guess.
    """

    mean: Spatial | None = None
    """Of ln k. By default it is estimated, from `measured` or from the wells."""
    uniform: bool = False
    """One value everywhere, as in a classical pumping test."""
    std: Positive | Name | StatedSize | None = None
    """Of ln k; by default 1, or 3 if it is uniform."""
    range: Lengths | Name | StatedLength | None = None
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
    informed: Annotated[list[Point], pydantic.Field(max_length=1000)] = []
    """Points near which the paper's informed prior is shown the true field."""
    zones: Annotated[dict[str, Zone], pydantic.Field(max_length=200)] = {}
    """By name."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.uniform:
            self.refuse_idle("on a uniform field", "range", "gamma", "theta", "measured", "informed", "zones")
            if isinstance(self.std, str | Guess):
                raise ValueError("one value cannot tell the std of a uniform field, so give a number")
        if (self.gamma is None) != (self.delta is None):
            raise ValueError("gamma and delta go together")
        if self.gamma and (self.std or self.range):
            raise ValueError("give either std and range, or gamma and delta")
        if stated(self.std) == 0:
            raise ValueError("std must be greater than 0")
        if self.theta is not None:
            square = self.theta and all(len(row) == len(self.theta) for row in self.theta)
            theta = np.array(self.theta if square else [[0.0]])
            if (theta != theta.T).any() or np.linalg.eigvalsh(theta).min() <= 0:
                raise ValueError("theta must be a symmetric positive definite matrix")
        return self


class Solver(Section):
    """How the PDE is solved."""

    path: Annotated[Literal["auto", "scenarios", "modes", "reciprocity", "newton", "steps"], LowerCase] = "auto"
    """What is solved for; "auto" takes the cheapest. "newton" solves each scenario in full, never to first order.
    With a storage, "steps" takes time steps even where shifts would do."""
    substeps: Annotated[Count, pydantic.Field(le=1000)] | None = None
    """Where time steps are taken, the fewest between two changes of a stress. Twice as many halve all steps.
    By default 4, or 2 if the stresses change over 200 times."""
    method: Annotated[Literal["auto", "direct", "multigrid"], LowerCase] = "auto"
    """The linear solver; "auto" takes the direct one if its factor fits in memory."""

    @property
    def answer_keys(self) -> dict[str, Any]:
        """Those that change the answer, and not only how soon it comes."""
        keys: dict[str, Any] = {"solver.path": self.path} if self.path in ("newton", "steps") else {}
        return keys | ({"solver.substeps": self.substeps} if self.substeps else {})
