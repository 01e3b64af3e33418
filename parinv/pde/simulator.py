"""A PDE on its ranks, with its wells and its unknowns."""

import math
from dataclasses import replace
from typing import Any

from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.base.parallel import divisors
from parinv.base.randomness import Stream
from parinv.data.well_settings import Surveys
from parinv.data.wells import Wells
from parinv.inference.guesses import Guesses, stated
from parinv.inference.run import Run
from parinv.inference.settings import RecordErrors
from parinv.pde.algebra import Method
from parinv.pde.comparison import FieldComparison
from parinv.pde.derived_mean import level_of_readings
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation
from parinv.pde.fields import is_drawn
from parinv.pde.forcing import RandomField
from parinv.pde.forms import Forms
from parinv.pde.instruments import Instruments
from parinv.pde.linear import LinearSystem
from parinv.pde.made import of_truth
from parinv.pde.model import SCENARIOS, Pde, Site
from parinv.pde.newton import NewtonPath, NewtonSystem
from parinv.pde.noise import WellNoise
from parinv.pde.outputs import add_maps, add_observations
from parinv.pde.paths import FieldModel, LinearPath, cheapest_path
from parinv.pde.placement import MeshSimulator
from parinv.pde.plan import Size, fit_bytes, has_room_to_linearise, simulation_bytes
from parinv.pde.siting import wells_on
from parinv.problem.definition import Problem, Term
from parinv.storage.results import Result

_FRESH_SURVEYS, _FRESH_SCENARIOS, _FRESH_SOLVES = 20, 2000, 128


class FieldSimulator(MeshSimulator):
    """Building it reads and checks every input, and solves nothing."""

    site: Site | None

    def __init__(
        self, pde: Pde, term: Term, problem: Problem, run: Run, stream: Stream, domain: Domain, own: Equation | None
    ) -> None:
        """The equation is the user's `own`, or else that of the flow."""
        super().__init__(pde, term, problem, run, stream, domain)
        self.scenarios = term.scenarios or SCENARIOS
        asked = term.data if isinstance(term.data, Surveys) else Surveys()
        idle = [
            f"observations.{key}" for key in [*asked.keys_in_time, *(term.errors or RecordErrors()).model_fields_set]
        ]
        idle += [f"forcing.{key}" for key in ("duration", "rain", "evaporation") if getattr(pde.forcing, key)]
        if idle := idle + (['solver.path = "steps"'] if pde.solver.path == "steps" else []):
            needed = "model.storage" if pde.flow else "a `storage` in the equation"
            raise InputError(f"{idle[0]} has no effect without {needed}; remove it")
        self.wells = self._as_read = wells_on(self.domain, term.data, pde, run, stream.child("sensors"))
        self.notes += self.wells.notes

        guesses = problem.guesses_of(term)
        self.site = pde.flow.placed(self.domain, pde, term, self.wells, guesses) if pde.flow else None
        if asked.fluxes and not self.site:
            raise InputError("observations.fluxes: only an aquifer has fluxes to gauge")
        equation = self.site.equation if self.site else own
        assert equation
        self.ln_k = self.site.fields if self.site else []
        self._field_count = len({pde.unknown, *equation.unknowns} - {*self._scalars, *guesses.scalars})
        if not self.can_linearise(self.site.arranged(self.wells, 1.0, True) if self.site else self.wells):
            guesses.by_default = False
            self.notes.append(Note("field.no_guesses", {}))
        has_scatter = stated(pde.forcing.std) or pde.forcing.nugget or stated(term.noise) or self.wells.surveys
        guesses.by_default &= bool(has_scatter)  # exact readings of one outcome have no likelihood
        is_noiseless = not term.score.noise and term.score.kind == "dawid-sebastiani"
        self.noise = WellNoise(term.noise, self.wells, Guesses(False) if is_noiseless else guesses)
        self.wells = self._arranged(self.wells, is_fitted=True)
        self.stated_forcing, forcing = self._forcings(
            self.site.forcing if self.site else pde.forcing, equation, guesses
        )
        self._require_scalars(*equation.fixed.values(), forcing.mean, self.noise.name)
        self.forms = Forms(self.domain, equation, forcing, pde.unknown, self._scalars)
        self._require_scalars(*self.forms.boundaries.scalars, *self.forms.exchanges.scalars)
        self.parameters = [*self.forms.names, *forcing.statistics]
        self.sensors = self.sensors_at(self.wells)
        is_first_order = equation.first_order and self.forms.has_additive_forcing and not self.forms.is_linear
        factors = 1 if self.forms.is_linear else equation.cases * (2 if is_first_order else 1)
        self._size = Size(domain.dimension, domain.cell_count, self.forms.space.dim(), factors=factors)
        roomy = self._size.fits(run.layout.within.size, direct=True, available=self._available)
        self.method: Method = pde.solver.method if pde.solver.method != "auto" else "direct" if roomy else "multigrid"
        if pde.solver.method == "auto" and not roomy:
            self.notes.append(
                Note("field.multigrid", {"needed": self._size.bytes_per_rank(run.layout.within.size, True)})
            )
        self._surveys = len(self.wells.groups or self.wells.surveys) or asked.surveys
        self._well_count = len(self.wells.points)
        self._require_room(self._sized())
        self.fields = {name: self._field(name, guesses) for name in self.forms.unknowns if name not in self._scalars}
        self.guesses, self._scalars = guesses.scalars, {**self._scalars, **guesses.scalars}
        of_priors = [name for field in self.fields.values() for name in (field.size, field.range)]
        self.statistics = [*forcing.statistics, *filter(None, [*of_priors, self.noise.name])]
        self.names = [*self.parameters, *self.statistics]
        if self.statistics and not self.can_linearise(self.wells):
            raise InputError(f"{self.statistics[0]} cannot be estimated from so many wells on this mesh; make it known")
        system = (
            LinearSystem if (self.forms.is_linear or is_first_order) and pde.solver.path != "newton" else NewtonSystem
        )
        self.system: LinearSystem | NewtonSystem = system(self.forms, self.method, run.timings)
        self.model = self.path("forcing", self.scenarios)
        if self.site:
            self.site.prepare(self)

    def accepted(self, data: Any) -> Wells:
        if data is self.term.data:
            return self.wells
        wells = wells_on(self.domain, data, self.pde, self.run, self.stream.child("other sensors"), self._as_read)
        wells = self._arranged(wells, is_fitted=False)
        self._well_count = len(self.wells.points) + len(wells.points)
        return wells

    def has_readings(self, data: Wells) -> bool:
        return bool(data.surveys)

    def made(self, fresh: bool = False) -> Wells:
        return of_truth(self, _FRESH_SURVEYS, "held-out") if fresh else of_truth(self, self._surveys, "true")

    def simulate(self, result: Result) -> None:
        wells = self.made()
        add_observations(result, wells, is_layered=len(self.ln_k) > 1)
        result.note(
            "field.made",
            surveys=len(wells.surveys),
            wells=len(wells.sites().points),
            has_truth=bool(self.problem.truth),
        )
        add_maps(result, self, wells, {name: {"truth": self.truth[name]} for name in self.fields})
        if self.site:
            self.site.predict(result, self.truth)

    def examine(self, result: Result) -> None:
        self.is_only_checked = not (self.wells.surveys or self.problem.truth)
        self._require_room_to_fit()
        ranks = self.run.layout.world.size
        needs = {f"{ranks // n}×{n}": self.bytes_on(ranks // n, n) for n in divisors(ranks)}
        result.summary["predicted_bytes_per_rank"] = needs
        result.note("field.memory", needs=needs)

    def compared(self, data: Wells) -> FieldComparison:
        self._require_room_to_fit()
        return FieldComparison(self, data)

    @property
    def fresh_scenarios(self) -> int:
        usual = _FRESH_SOLVES if isinstance(self.system, NewtonSystem) else _FRESH_SCENARIOS
        return self.pde.fresh_scenarios or usual

    def can_linearise(self, wells: Wells) -> bool:
        """Whether there is room for their Jacobian."""
        entries = len(wells.points) * self._field_count * self.domain.space.dim() / self.domain.comm.size
        return has_room_to_linearise(len(wells.points), entries, self._available)

    def sensors_at(self, wells: Wells) -> Instruments:
        return Instruments(self.forms, wells)

    def path(
        self,
        purpose: str,
        scenarios: int,
        sensors: Instruments | None = None,
        forcing: RandomField | None = None,
        is_whole: bool = False,
    ) -> FieldModel:
        """The model for so many scenarios, with the draws kept for `purpose`. A whole one is never first-order."""
        sensors, forcing, name = sensors or self.sensors, forcing or self.forms.forcing, self.pde.solver.path
        stream, system = self.stream.child(purpose), self.system
        if isinstance(system, NewtonSystem):
            if name in ("modes", "reciprocity"):
                raise InputError(f"solver.path: '{name}' needs a linear equation with one operator for all scenarios")
            return NewtonPath(system, forcing, sensors, stream, self.run.layout)
        if is_whole and system.whole:
            return NewtonPath(system.whole, forcing, sensors, stream, self.run.layout)
        chosen = cheapest_path(scenarios, forcing.modes, len(sensors)) if name in ("auto", "newton", "steps") else name
        return LinearPath(chosen, system, forcing, sensors, stream, self.run.layout)

    def _require_room_to_fit(self) -> None:
        self._require_room(self._size_on(self.run.layout.groups, self.run.layout.within.size))

    def _size_on(self, groups: int, mesh_ranks: int) -> Size:
        """A fit by moments holds no members of its ensemble."""
        rule = self.term.score
        by_moments = rule.is_log_density and self.model.name in ("modes", "reciprocity")
        members = 0 if by_moments else math.ceil(self.scenarios / groups)
        return self._sized(fit_bytes(rule.kind == "dawid-sebastiani", self._well_count, members))

    def _sized(self, more_bytes: float = 0.0) -> Size:
        dense_bytes = simulation_bytes(self._well_count, self.forms.forcing.modes, self._surveys)
        return replace(self._size, dense_bytes=dense_bytes + more_bytes)

    def _require_room(self, size: Size) -> None:
        size.require_room(self.run.layout.within.size, self.pde.solver.method == "direct", self._available)

    def _arranged(self, wells: Wells, is_fitted: bool) -> Wells:
        return self.site.arranged(wells, self.noise.first(self._scalars) or 1.0, is_fitted) if self.site else wells

    def _level_of_readings(self) -> float | None:
        truth = (self.problem.truth or {}).get(self.pde.unknown)
        can_make = all(each.has_stated_truth for each in self.fields.values())
        wells = self.made() if can_make and not self.wells.surveys else self.wells
        return level_of_readings(self, wells.readings) if wells.surveys and not is_drawn(truth) else None
