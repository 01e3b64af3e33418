"""From a job to the pieces of a field problem: mesh, equation, forcing, wells, prior and truth."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.parallel import together
from parinv.data.wells import Wells
from parinv.inference.run import Run
from parinv.job.field.plan import Size, fit_bytes, simulation_bytes
from parinv.job.field.profiles import profile, read_samples, show
from parinv.job.field.schema import Box, DarcyModel, FieldFile, FieldJob, Spatial
from parinv.job.field.siting import further_wells, observed_wells, require_inside
from parinv.pde import geometry
from parinv.pde.algebra import Method
from parinv.pde.darcy import darcy
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation, Forms
from parinv.pde.forcing import Forcing, excess_variance
from parinv.pde.gmsh import read_gmsh
from parinv.pde.linear import LinearSystem
from parinv.pde.newton import NewtonPath, NewtonSystem
from parinv.pde.paths import PATHS, FieldModel, cheapest_path
from parinv.pde.prior import FieldPrior, Smoothing
from parinv.pde.sensors import Sensors

MAX_MEASURED = 2000
_MAX_EXCESS = 0.1
"""Of the variance of the forcing's effect, which is 5% of its deviation."""
_MAX_LN_K = 60
"""Beyond any rock in any units: the tightest shale has 1e-23 m², or −53."""


class FieldProblem:
    """Building it reads and checks every input, and solves nothing."""

    def __init__(self, job: FieldJob, run: Run) -> None:
        self.job, self.run = job, run
        self._available = bytes_per_rank(run.layout.world, job.resources.bytes_per_rank)
        self.domain = Domain(self._geometry, run.layout.within)
        self.wells = observed_wells(job, self.domain, run)
        self.new_wells = further_wells(job, self.domain, self.wells)
        self.smoothing = self._smoothing()
        self.measured = self._measured()
        self.informed = [self._per_axis(point, "prior.informed") for point in job.prior.informed]
        self.stated_mean = None if job.prior.mean is None else self._field(job.prior.mean, "prior.mean")
        self.stated_truth = None
        if job.truth and str(job.truth.field).lower() != "prior":
            self.stated_truth = self._field(job.truth.field, "truth.field")
        self.forms = Forms(self.domain, self._equation(), self._forcing())
        self.sensors = self.sensors_at(self.wells)
        mesh_size = Size(self.domain.dimension, self.forms.space.dim())
        roomy = mesh_size.fits(run.layout.within.size, direct=True, available=self._available)
        self.method: Method = job.solver.method if job.solver.method != "auto" else "direct" if roomy else "multigrid"
        self._well_count = len(self.wells.points) + (len(self.new_wells.points) if self.new_wells else 0)
        surveys = len(self.wells.surveys) or job.observations.surveys
        self.size = replace(
            mesh_size, dense_bytes=simulation_bytes(self._well_count, self.forms.forcing.modes, surveys)
        )
        self._require_room(self.size)
        system = LinearSystem if self.forms.shares_operator else NewtonSystem
        self.system: LinearSystem | NewtonSystem = system(self.forms, self.method, run.timings)
        if isinstance(self.system, NewtonSystem) and job.solver.path not in ("auto", "scenarios"):
            raise InputError(
                f"solver.path: '{job.solver.path}' needs a linear equation with one operator for all scenarios"
            )

    @property
    def is_darcy(self) -> bool:
        return isinstance(self.job.model, DarcyModel)

    def size_of_fit(self, by_moments: bool) -> Size:
        """It refuses one that there is no room for. A fit `by_moments` holds no members of its ensemble."""
        members = 0 if by_moments else math.ceil(self.job.scenarios / self.run.layout.groups)
        size = replace(self.size, dense_bytes=self.size.dense_bytes + fit_bytes(self.job, self._well_count, members))
        self._require_room(size)
        return size

    def sensors_at(self, wells: Wells) -> Sensors:
        return Sensors(self.domain, self.forms.space, wells.points, self.forms.equation.observed)

    def model(self, purpose: str, scenarios: int, sensors: Sensors | None = None) -> FieldModel:
        """The model for an ensemble of this size, with the draws kept for `purpose`."""
        sensors = sensors or self.sensors
        if isinstance(self.system, NewtonSystem):
            return NewtonPath(self.system, sensors, self.run.stream(purpose), self.run.layout)
        name = self.job.solver.path
        if name == "auto":
            name = cheapest_path(scenarios, self.forms.forcing.modes, len(sensors))
        return PATHS[name](self.system, sensors, self.run.stream(purpose), self.run.layout)

    def prior_and_truth(self, mean: Array) -> tuple[FieldPrior, Array | None]:
        """A true field is drawn from the prior as it is before being informed of that field."""

        def build(anchors: list[tuple[Array, Array]]) -> FieldPrior:
            prior = FieldPrior(self.domain, mean, self.smoothing, anchors, self.method)
            if self.measured:
                points, values = self.measured
                prior.condition(Sensors(self.domain, self.domain.space, points), values, self.job.prior.measured_error)
            return prior

        prior, truth = build([]), self.stated_truth
        if self.job.truth and truth is None:
            truth = prior.draw(self.run.stream("true field"))
        if self.informed and truth is not None:
            prior = build([(point, truth) for point in self.informed])
        return prior, truth

    def _geometry(self) -> geometry.Geometry:
        mesh = self.job.model.mesh
        if isinstance(mesh, Box):
            self._require_room(Size.of(self.job))
            return geometry.box(mesh.cells, mesh.lower, mesh.upper)
        whole = read_gmsh(mesh)
        self._require_room(Size.of(self.job, whole))
        return whole

    def _require_room(self, size: Size) -> None:
        size.require_room(self.run.layout.within.size, self.job.solver.method == "direct", self._available)

    def _field(self, source: Spatial, where: str) -> Array:
        with together(self.domain.comm):
            return self._plausible(profile(source, self.domain.axes, where)(self.domain.points), where)

    def _plausible(self, values: Array, where: str) -> Array:
        if self.is_darcy and np.abs(values).max(initial=0) > _MAX_LN_K:
            raise InputError(
                f"{where}: this is ln k, which cannot be {values[np.abs(values).argmax()]:g}; "
                'write "ln(100)" for k = 100, or { file = "...", log = true } for a file of k'
            )
        return values

    def _equation(self) -> Equation:
        model, physics = self.job.model, self.run.physics
        if isinstance(model, DarcyModel) == bool(physics):
            raise InputError('model.kind = "pde" goes with a script that gives the equation: python SCRIPT invert JOB')
        if physics:
            return physics(self.domain)
        assert isinstance(model, DarcyModel)
        named: dict[int, str] = {}

        def by_tag(given: Mapping[str, Spatial], key: str) -> dict[int, geometry.Source]:
            profiles = {}
            for name, source in given.items():
                where = f"model.{key}.{name}"
                tag = self.domain.boundary(name, where)
                if named.setdefault(tag, where) != where:
                    raise InputError(f"{where}: that boundary is given as {named[tag]} already")
                is_traced = self.domain.dimension == 2 and isinstance(source, FieldFile)
                profiles[tag] = profile(source, self.domain.axes, where, self.domain.curve(tag) if is_traced else None)
            return profiles

        return darcy(self.domain, by_tag(model.head, "head"), by_tag(model.inflow, "inflow"), model.degree)

    def _forcing(self) -> Forcing:
        given = self.job.forcing
        length = self._per_axis(given.length or self.domain.size.max() / 5, "forcing.length")
        if given.std:
            self._require_resolved(length)
        mean = None if given.mean == 0 else profile(given.mean, self.domain.axes, "forcing.mean")
        return Forcing(self.domain, given.std, length.tolist(), given.kernel, given.smoothness, given.nugget, mean)

    def _require_resolved(self, length: Array) -> None:
        given = self.job.forcing

        def is_resolved(stretch: float) -> bool:
            return excess_variance(self.domain, stretch * length, given.kernel, given.smoothness) <= _MAX_EXCESS

        if is_resolved(1):
            return
        stretch = 1.25
        while not is_resolved(stretch):
            stretch *= 1.25
        raise InputError(
            f"forcing.length: {show(length)} is too short for the mesh, which would exaggerate the forcing's effect; "
            f"make the elements {stretch:.3g} times smaller. Or make the length {stretch:.3g} times longer and std "
            f"{stretch ** (len(length) / 2):.3g} times smaller, which keeps the effect over longer distances"
        )

    def _smoothing(self) -> Smoothing:
        given, size = self.job.prior, self.domain.size
        theta = np.eye(len(size)) if given.theta is None else np.array(given.theta)
        if len(theta) != len(size):
            raise InputError(f"prior.theta: the mesh has {len(size)} dimensions")
        if given.gamma and given.delta:
            return Smoothing(given.gamma, given.delta, theta)
        ranges = self._per_axis(given.range or [size[:2].max() / 2] * 2 + list(size[2:] / 2), "prior.range")
        if (ranges < size / self.domain.space.dim() ** (1 / len(size)) / 20).any():
            raise InputError(
                f"prior.range: it is far shorter than the elements of a mesh that measures {show(size)}; "
                "give it in the mesh's units"
            )
        return Smoothing.matern(given.std or 1.0, ranges.tolist(), theta)

    def _per_axis(self, given: ArrayLike, where: str) -> Array:
        if np.ndim(given) and np.shape(given) != (self.domain.dimension,):
            raise InputError(f"{where}: the mesh has {self.domain.dimension} dimensions, so give that many numbers")
        return np.full(self.domain.dimension, given, dtype=float)

    def _measured(self) -> tuple[Array, Array] | None:
        source = self.job.prior.measured
        if not source:
            return None
        points, values = read_samples(source, self.domain.axes, permeabilities=self.is_darcy)
        if len(points) > MAX_MEASURED:
            raise InputError(
                f"{source.file}: past the limit of {MAX_MEASURED:,} measurements; give a map as prior.mean"
            )
        require_inside(self.domain, replace(Wells.at(points), places=[str(source.file)] * len(points)), "measurement")
        return points, self._plausible(values, "prior.measured")
