"""A PDE on its ranks, with its wells and its unknowns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from parinv.base import stack
from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.notes import Note
from parinv.base.parallel import divisors
from parinv.base.randomness import Stream
from parinv.data.well_settings import Surveys
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.run import Run
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde import geometry
from parinv.pde.algebra import Method
from parinv.pde.comparison import FieldComparison
from parinv.pde.derived_mean import level_of_readings
from parinv.pde.domain import Domain
from parinv.pde.equation import Forms
from parinv.pde.fields import UnknownField
from parinv.pde.forcing import RandomField, require_resolved
from parinv.pde.gmsh import read_gmsh
from parinv.pde.kernel_cache import key_by_processor
from parinv.pde.linear import LinearSystem
from parinv.pde.model import SCENARIOS, Pde
from parinv.pde.newton import NewtonPath, NewtonSystem
from parinv.pde.outputs import add_maps, observations_table
from parinv.pde.paths import FieldModel, LinearPath, cheapest_path
from parinv.pde.plan import Size, fit_bytes, simulation_bytes
from parinv.pde.profiles import named_unknown
from parinv.pde.sensors import Sensors
from parinv.pde.settings import BoxMesh, Field
from parinv.pde.siting import wells_on
from parinv.problem.definition import Problem, Term
from parinv.scores.noise import SensorNoise
from parinv.storage.results import Result

_FRESH_SURVEYS = 20


class FieldSimulator:
    """Building it reads and checks every input, and solves nothing."""

    def __init__(self, pde: Pde, term: Term, problem: Problem, run: Run, stream: Stream) -> None:
        term.refuse("on a PDE", "features", "window", "cut")
        if isinstance(term.noise, Mapping):
            raise InputError("wells have one noise: give a number, or the name of a Scalar")
        self.pde, self.term, self.problem, self.run, self.stream = pde, term, problem, run, stream
        self.noise, self.scenarios = term.noise, term.scenarios or SCENARIOS
        self.guesses = problem.guesses_of(term).scalars
        self.notes: list[Note] = []
        """Choices made for the user."""
        self.is_only_checked = False
        """With neither readings nor a truth, any field and any noise will serve to test the gradient."""
        if doubt := stack.doubt():
            run.progress.say(doubt)
        key_by_processor(run.layout.world)
        self._available = bytes_per_rank(run.layout.world, run.memory)
        if (mesh := ("mesh", repr(pde.mesh))) not in run.shared:
            run.shared[mesh] = Domain(self._geometry, run.layout.within)
        self.domain: Domain = run.shared[mesh]
        self.wells = wells_on(self.domain, term.data, pde.flow, run, stream.child("sensors"))
        self.notes += self.wells.notes

        equation, given = pde.physics(self.domain), pde.forcing
        self._starts = {name: scalar.first for name, scalar in problem.scalars.items()}
        levels = equation.fixed.values() if isinstance(getattr(equation, "fixed", None), Mapping) else ()
        self._require_scalars(*levels, named_unknown(given.mean), given.std, given.length, self.noise)
        self.forms = Forms(
            self.domain, equation, RandomField(self.domain, given, self._starts), pde.unknown, self._starts
        )
        if given.std:
            require_resolved(self.domain, self.forms.forcing.lengths, given.kernel, given.smoothness)
        self.parameters = [*self.forms.names, *self.forms.forcing.statistics]
        """The names of its paths' parameters."""
        self.sensors = self.sensors_at(self.wells)
        self._size = Size(self.domain.dimension, self.forms.space.dim())
        roomy = self._size.fits(run.layout.within.size, direct=True, available=self._available)
        self.method: Method = pde.solver.method if pde.solver.method != "auto" else "direct" if roomy else "multigrid"
        self._surveys = len(self.wells.surveys) or (term.data.surveys if isinstance(term.data, Surveys) else 1)
        self._well_count = len(self.wells.points)
        self._require_room(self._sized())
        self.fields = {name: self._field(name) for name in self.forms.unknowns if name not in self._starts}
        sizes = [field.scaled_by for field in self.fields.values()] + [self.noise]
        self.statistics = [*self.forms.forcing.statistics, *(size for size in sizes if isinstance(size, str))]
        self.names = [*self.parameters, *self.statistics]
        system = LinearSystem if self.forms.shares_operator else NewtonSystem
        self.system: LinearSystem | NewtonSystem = system(self.forms, self.method, run.timings)
        self.model = self.path("forcing", self.scenarios)

    def accepted(self, data: Any) -> Wells:
        if data is self.term.data:
            return self.wells
        wells = wells_on(self.domain, data, self.pde.flow, self.run, self.stream.child("other sensors"), self.wells)
        self._well_count = len(self.wells.points) + len(wells.points)
        return wells

    def has_readings(self, data: Wells) -> bool:
        return bool(data.surveys)

    def made(self, fresh: bool = False) -> Wells:
        count, title = _FRESH_SURVEYS if fresh else self._surveys, "head" if self.pde.flow else "reading"
        surveys = [title] if count == 1 else [f"{title}_{number + 1}" for number in range(count)]
        readings = self.readings(self.truth, count, "held-out" if fresh else "true")
        return replace(self.wells, surveys=surveys, readings=readings)

    def simulate(self, result: Result) -> None:
        wells = self.made()
        result.tables["observations"] = observations_table(wells)
        result.note(
            "field.made", surveys=len(wells.surveys), wells=len(wells.points), has_truth=bool(self.problem.truth)
        )
        add_maps(result, self, wells, {name: {"truth": self.truth[name]} for name in self.fields})

    def examine(self, result: Result) -> None:
        self.is_only_checked = not (self.wells.surveys or self.problem.truth)
        size, ranks = self.size_of_fit(), self.run.layout.world.size
        needs = {f"{ranks // n}×{n}": size.bytes_per_rank(n, self.method == "direct") for n in divisors(ranks)}
        result.summary["predicted_bytes_per_rank"] = needs
        result.note("field.memory", needs=needs)

    def compared(self, data: Wells) -> FieldComparison:
        self.size_of_fit()
        return FieldComparison(self, data)

    @cached_property
    def truth(self) -> Values:
        """For an unknown that has none, where its fit starts."""
        told = {name: value for name, value in (self.problem.truth or {}).items() if name in self._starts}
        fields = {name: field.prior.mean if field.truth is None else field.truth for name, field in self.fields.items()}
        return {name: np.array([float(value)]) for name, value in (self._starts | told).items()} | fields

    def start(self, level: float | None = None) -> Values:
        """With a `level`, m is uniform and the other fields are 0, so that no prior is needed."""
        values = {name: np.array([value]) for name, value in self._starts.items()}
        if level is None:
            return values | {name: field.prior.mean for name, field in self.fields.items()}
        zeros = np.zeros(len(self.domain.points))
        return values | dict.fromkeys(self.fields, zeros) | {self.pde.unknown: zeros + level}

    def noise_at(self, values: Values) -> float:
        return float(values[self.noise][0]) if isinstance(self.noise, str) else self.noise

    def readings(self, values: Values, count: int, purpose: str) -> Array:
        """Of `count` surveys, each under its own forcing."""
        model, parameters = self.path(f"{purpose} forcing", count), parameters_of(self.parameters, values)
        noise = SensorNoise(self.noise_at(values), self.stream.child(f"{purpose} noise"))
        return noise(range(count), all_members(model, parameters, count, self.run.layout))

    def spread(self, values: Values) -> float:
        """The typical standard deviation that the forcing causes at a well."""
        moments = ensemble_moments(self.model, parameters_of(self.parameters, values), self.scenarios, self.run.layout)
        return self.run.layout.world.bcast(math.sqrt(np.diag(moments.covariance).mean()))

    def sensors_at(self, wells: Wells) -> Sensors:
        return Sensors(self.domain, self.forms.space, wells.points, self.forms.equation.observed)

    def path(self, purpose: str, scenarios: int, sensors: Sensors | None = None) -> FieldModel:
        """The model for an ensemble of this size, with the draws kept for `purpose`."""
        sensors, stream, name = sensors or self.sensors, self.stream.child(purpose), self.pde.solver.path
        if isinstance(self.system, NewtonSystem):
            if name not in ("auto", "scenarios"):
                raise InputError(f"solver.path: '{name}' needs a linear equation with one operator for all scenarios")
            return NewtonPath(self.system, sensors, stream, self.run.layout)
        forcing = self.forms.forcing
        if name == "auto":
            name = cheapest_path(math.inf if forcing.statistics else scenarios, forcing.modes, len(sensors))
        elif name == "scenarios" and forcing.statistics:
            raise InputError("solver.path: 'scenarios' needs numbers as the forcing's std and length")
        return LinearPath(name, self.system, sensors, stream, self.run.layout)

    def size_of_fit(self) -> Size:
        """It refuses one that there is no room for. A fit by moments holds no members of its ensemble."""
        rule = self.term.score
        by_moments = rule.is_log_density and self.model.name in ("modes", "reciprocity")
        members = 0 if by_moments else math.ceil(self.scenarios / self.run.layout.groups)
        return self._require_room(self._sized(fit_bytes(rule.kind == "dawid-sebastiani", self._well_count, members)))

    def _sized(self, more_bytes: float = 0.0) -> Size:
        dense_bytes = simulation_bytes(self._well_count, self.forms.forcing.modes, self._surveys)
        return replace(self._size, dense_bytes=dense_bytes + more_bytes)

    def _require_room(self, size: Size) -> Size:
        size.require_room(self.run.layout.within.size, self.pde.solver.method == "direct", self._available)
        return size

    def _geometry(self) -> geometry.Geometry:
        mesh = self.pde.mesh
        if isinstance(mesh, BoxMesh):
            self._require_room(Size.of(mesh, self.pde.degree))
            return geometry.box(mesh.cells, mesh.lower, mesh.upper)
        whole = read_gmsh(Path(mesh))
        self._require_room(Size.of(whole, self.pde.degree))
        return whole

    def _require_scalars(self, *values: object) -> None:
        for value in values:
            if isinstance(value, str) and value not in self._starts:
                raise InputError(f"unknown name '{value}': it is no coordinate, and no Scalar of the problem")

    def _field(self, name: str) -> UnknownField:
        """Terms that share a field share its prior."""
        given, is_m = self.problem.unknowns.get(name), name == self.pde.unknown
        if not isinstance(given, Field):
            hint = "; Pde(unknown=...) gives it another name" if is_m else ""
            raise InputError(f"the equation needs '{name}' among the problem's unknowns, as a Field or a Scalar{hint}")
        self._require_scalars(given.std)
        if ("field", name) not in self.run.shared:
            stream = self.stream.child("true field" if is_m else f"true {name}")
            truth, is_ln_k = (self.problem.truth or {}).get(name), is_m and bool(self.pde.flow)
            mean = partial(self._usual_mean, is_ln_k)
            field = UnknownField(self.domain, given, truth, self._starts, stream, self.method, is_ln_k, mean)
            self.run.shared["field", name] = field
        if self.run.shared["field", name].domain is not self.domain:
            raise InputError(f"the terms that share the field '{name}' must have the same mesh")
        return self.run.shared["field", name]

    def _usual_mean(self, is_ln_k: bool) -> float:
        if not is_ln_k:
            return 0.0
        self.forms.assign(parameters_of(self.forms.names, self.start(level=0.0)))
        _, largest_head = self.domain.extremes(np.abs(self.forms.boundary_values()))
        if 0.1 <= self.domain.size.max() <= 10 and largest_head <= 10:  # a dimensionless problem
            return 0.0
        if self.is_only_checked:
            self.notes.append(Note("field.mean_needed", {}))
            return 0.0
        level = level_of_readings(self)
        self.notes.append(Note("field.mean_derived", {"level": level}))
        return level
