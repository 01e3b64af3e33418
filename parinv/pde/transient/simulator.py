"""A PDE in time on its ranks, with its loggers and its unknowns."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.data.loggers import Loggers, spikes
from parinv.data.records.clock import SECONDS
from parinv.inference.guesses import stated
from parinv.inference.run import Run
from parinv.inference.settings import RecordErrors
from parinv.inference.unknowns import Values
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation
from parinv.pde.fields import is_drawn
from parinv.pde.forcing import RandomField
from parinv.pde.forms import Forms
from parinv.pde.linear import LinearSystem
from parinv.pde.model import SCENARIOS, Pde
from parinv.pde.newton import NewtonSystem
from parinv.pde.outputs import add_maps
from parinv.pde.placement import MeshSimulator
from parinv.pde.plan import Size
from parinv.pde.transient.band_comparison import BandComparison
from parinv.pde.transient.curve_comparison import CurveComparison
from parinv.pde.transient.curves import Curves
from parinv.pde.transient.drives import Drives
from parinv.pde.transient.even_times import EvenTimes
from parinv.pde.transient.inputs import loggers_on, own_drives, weather_drives
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.periodograms import Periodograms
from parinv.pde.transient.recorder import Recorder, shifts_for
from parinv.pde.transient.statistics import RecordStatistics
from parinv.pde.transient.timetable import Timetable
from parinv.problem.definition import Problem, Term
from parinv.storage.results import Result

_LEVELS = np.arange(16.0, -22.0, -2.0)
"""Of ln k, in any units."""


class RecordSimulator(MeshSimulator):
    """Building it reads and checks every input, and solves nothing."""

    def __init__(
        self, pde: Pde, term: Term, problem: Problem, run: Run, stream: Stream, domain: Domain, own: Equation | None
    ) -> None:
        """The equation is the user's `own`, or else that of the flow."""
        super().__init__(pde, term, problem, run, stream, domain)
        _refuse_idle(pde, term)
        self.scenarios, guesses = term.scenarios or SCENARIOS, problem.guesses_of(term)
        self.loggers = loggers_on(domain, term.data, pde, run, stream.child("sensors"))
        self.further = None if term.held_out is None else self._other_loggers(term.held_out)
        self.notes += self.loggers.notes
        self.site = pde.flow.placed_in_time(self, guesses) if pde.flow else None
        equation = self.site.equation if self.site else own
        assert equation
        self.ln_k, given = (self.site.fields, self.site.forcing) if self.site else ([], pde.forcing)
        self.drives = list(self.site.drives) if self.site else own_drives(equation)
        self.is_random = bool(stated(given.std) or given.nugget)
        duration = (given.duration or EvenTimes.of(self.loggers).interval) if self.is_random else None
        self.statistics = RecordStatistics(term, self.loggers, duration, guesses)
        with together(run.layout.world):
            given, weather = weather_drives(given, self.loggers, pde, guesses)
        self.drives += weather
        self.stated_forcing, forcing = self._forcings(given, equation, guesses)
        self.forms = Forms(domain, equation, forcing, pde.unknown, self.uniform)
        self._check(equation)
        self.parameters = [*self.forms.names, *forcing.statistics]
        self.method = "multigrid" if pde.solver.method == "multigrid" else "direct"
        self.fields = {name: self._field(name, guesses) for name in self.forms.unknowns if name not in self.uniform}
        self.guesses, self._scalars = guesses.scalars, {**self._scalars, **guesses.scalars}
        self.of_priors = [name for each in self.fields.values() for name in (each.size, each.range) if name]
        driven, self.factors = {each.name for each in self.drives}, [each.factor for each in self.drives if each.factor]
        used = [name for name in self.parameters if name not in driven]
        self.names = list(dict.fromkeys([*used, *self.factors, *self.statistics.names, *self.of_priors]))
        self.sizes = [len(domain.points) if name in self.fields else 1 for name in self.names]
        self._require_scalars(*(name for name in self.names if name not in self.fields))
        is_linear = self.site and self.forms.is_linear and all(each.is_load for each in self.drives)
        self.takes_steps = pde.solver.path == "steps" or not is_linear
        """For the heads under the known stresses."""
        self._scores: dict[int, tuple[Loggers, Curves | Periodograms]] = {}
        with together(run.layout.world):
            drives, timetable = (
                Drives(self.drives, self.loggers),
                Timetable.of(self.loggers.test, self.loggers.times)[0],
            )
            self._chains = shifts_for(self, drives, timetable, self._lattice(self.loggers)).chains
        groups, mesh_ranks = run.layout.groups, run.layout.within.size
        self._size_on(groups, mesh_ranks).require_room(mesh_ranks, self.method == "direct", self._available)
        if self.site:
            self.site.prepare()

    @property
    def uniform(self) -> Collection[str]:
        return {*self._scalars, *(each.name for each in self.drives)}

    @cached_property
    def system(self) -> LinearSystem:
        return LinearSystem(self.forms, self.method, self.run.timings)

    @cached_property
    def newton(self) -> NewtonSystem:
        return NewtonSystem(self.forms, self.method, self.run.timings)

    @property
    def year(self) -> float | None:
        seconds = self.loggers.clock.seconds
        return SECONDS["years"] / seconds if seconds else None

    def accepted(self, data: Any) -> Loggers:
        loggers = self.loggers if data is self.term.data else self.further if data is self.term.held_out else None
        loggers = loggers or self._other_loggers(data)
        if self.is_random and len(loggers.tests) > 1:
            raise InputError("forcing.std: a random forcing needs one record of all wells, and these are several tests")
        with together(self.run.layout.world):
            drives, timetable = Drives(self.drives, loggers), Timetable.of(loggers.test, loggers.times)[0]
            self.uses(loggers)
            if self.site and loggers.has_readings:
                self.site.check(loggers)
        if not (self.is_random or timetable.lags(drives)[1]):
            source = f"{loggers.wells.source}: " if loggers.wells.source.name else ""
            raise InputError(f"{source}nothing changes before the last reading; give pumping, a series, or forcing.std")
        return loggers

    def has_readings(self, data: Loggers) -> bool:
        return data.has_readings

    def made(self, fresh: bool = False) -> Loggers:
        """With the forcing and the noise as they are stated."""
        stream, loggers, size = (
            self.stream.child("held-out" if fresh else "true"),
            self.loggers,
            self.statistics.noise.made,
        )
        recorder = self.recorder(loggers, self.stated_forcing)
        values = self.simulated(recorder, self.truth, self.statistics.stated_duration, stream.child("forcing"))
        noises = self.statistics.noise.at(self.truth[size][0] if isinstance(size, str) else size, loggers.wells)
        values += noises[loggers.well] * stream.child("noise").generator().standard_normal(len(values))
        return replace(loggers, values=self.run.layout.world.bcast(values))

    def simulated(self, recorder: Recorder, values: Values, duration: float, stream: Stream) -> Array:
        means = recorder.means(values)
        return means + recorder.drawn(values, duration, stream) if self.is_random else means

    def simulate(self, result: Result) -> None:
        loggers = self.made()
        result.tables |= loggers.as_given()
        wells, has_truth = len(loggers.wells.points), bool(self.problem.truth)
        result.note("records.made", readings=len(loggers.times), wells=wells, has_truth=has_truth)
        add_maps(result, self, loggers.wells, {name: {"truth": self.truth[name]} for name in self.fields})
        self.add_clock(result)
        if self.site:
            self.site.predict(result, self.truth)

    def examine(self, result: Result) -> None:
        self.is_only_checked = not (self.loggers.has_readings or self.problem.truth)
        layout = self.run.layout
        needs = {str(layout): self.bytes_on(layout.groups, layout.within.size)}
        result.summary["predicted_bytes_per_rank"] = needs
        result.note("field.memory", needs=needs)

    def compared(self, data: Loggers) -> CurveComparison | BandComparison:
        score = self._fitted_score(data)
        return CurveComparison(self, data, score) if isinstance(score, Curves) else BandComparison(self, data, score)

    def add_clock(self, result: Result) -> None:
        clock, drives = self.loggers.clock, Drives(self.drives, self.loggers)
        result.arrays["records/first_period"] = min(
            np.append(drives.changes(n), [np.inf] * 2)[1] for n in range(len(drives.signals))
        )
        result.arrays["records/is_drawdown"] = self.loggers.is_drawdown
        if clock.unit:
            result.arrays["records/unit"] = clock.unit
        if clock.start is not None and clock.seconds:
            result.arrays |= {"records/starts": [clock.start.isoformat()], "records/seconds": clock.seconds}

    def uses(self, loggers: Loggers) -> NDArray[np.str_]:
        """For each reading: "fitted", or why not."""
        uses = np.where(spikes(loggers) if self.term.screen and loggers.has_readings else False, "set aside", "fitted")
        return np.where(self.site.accepted(loggers) if self.site else np.ones(len(loggers.times), bool), uses, "pumped")

    def nuisances(self, loggers: Loggers) -> Nuisances:
        errors, is_head = self.term.errors or RecordErrors(), not loggers.is_drawdown
        year = self.year if is_head and errors.seasonal else None
        has_level, is_uncertain = (
            is_head and bool(self.site) and errors.offset is None,
            self.forms.equation.initial == "uncertain",
        )
        return Nuisances(has_level, year, is_uncertain, self.site.losses(loggers) if self.site else ())

    def recorder(self, loggers: Loggers, forcing: RandomField) -> Recorder:
        return Recorder(self, loggers, forcing, self._lattice(loggers), self.run.layout)

    def curves_of(self, loggers: Loggers) -> Curves:
        return Curves(self.recorder(loggers, self.forms.forcing), self.statistics, self.nuisances(loggers))

    def periodograms_of(self, loggers: Loggers) -> Periodograms:
        return Periodograms(self.recorder(loggers, self.forms.forcing), self.statistics, self.nuisances(loggers))

    def _lattice(self, loggers: Loggers) -> EvenTimes | None:
        return EvenTimes.of(loggers) if self.is_random else None

    def _other_loggers(self, data: Any) -> Loggers:
        return loggers_on(self.domain, data, self.pde, self.run, self.stream.child("other sensors"), self.loggers)

    def _fitted_score(self, loggers: Loggers) -> Curves | Periodograms:
        """Of the readings that are fitted. The search for a level may have made it already."""
        if not (self.statistics.noise.name or self.statistics.noise.made):
            raise InputError("records in time need the sensor noise: give observations.noise")
        if id(loggers) not in self._scores:
            own = loggers
            if not (is_fitted := self.uses(loggers) == "fitted").all():
                own = loggers.where(is_fitted).of_wells(
                    np.isin(range(len(loggers.wells.points)), loggers.well[is_fitted])
                )
            self._scores[id(loggers)] = loggers, self.periodograms_of(own) if self.is_random else self.curves_of(own)
        return self._scores[id(loggers)][1]

    def _check(self, equation: Equation) -> None:
        forms = self.forms
        if not forms.has_additive_forcing or forms.mass.integrals_by_type("interior_facet") or forms.mass.empty():
            raise InputError(
                "an equation with a storage needs ξ only in its load, a storage that depends on u, and no integral "
                "of u along a curve inside the mesh"
            )
        if strays := equation.inputs.keys() - {*forms.names}:
            raise InputError(f"the equation's input '{min(strays)}' is neither among its `unknowns` nor in `fixed`")

    def _size_on(self, groups: int, mesh_ranks: int) -> Size:
        """A block of influences for each shift, with working copies; and the rows and probes of the curvature."""
        domain, wells, unknowns = self.domain, len(self.loggers.wells.points), self.forms.space.dim()
        factors = math.ceil(len(self._chains) / groups) * len(self._chains[0])
        rows = 4 * wells**2 + 12 * self.problem.uncertainty.max_rank if self.is_random else 5000
        entries = 10 * factors * wells * unknowns + rows * len(self.fields) * domain.space.dim()
        return Size(domain.dimension, domain.cell_count, unknowns, 8.0 * entries / mesh_ranks, factors)

    def _level_of_readings(self) -> float | None:
        can_make = all(each.has_stated_truth for each in self.fields.values())
        loggers = self.made() if can_make and not self.loggers.has_readings else self.loggers
        if not loggers.has_readings or is_drawn((self.problem.truth or {}).get(self.pde.unknown)):
            return None
        score, costs = self._fitted_score(loggers), dict[float, float]()
        with self.run.progress.task("looking for the level of ln k"):
            for level in _LEVELS.tolist():
                with suppress(SolveError), np.errstate(all="ignore"):
                    costs[level] = self.run.layout.world.bcast(score.value(self.start(level)))
                # Past the best, the fit soon gets worse than at the highest level, where the heads hardly move.
                if (
                    costs
                    and costs.get(level, np.inf) > 1 + costs[max(costs)]
                    and min(costs, key=costs.__getitem__) > level + 4
                ):
                    break
        return min(costs, key=costs.__getitem__, default=None)


def _refuse_idle(pde: Pde, term: Term) -> None:
    term.refuse("on records in time", "noise_floor")
    is_random, kind = stated(pde.forcing.std) or pde.forcing.nugget, term.score.kind
    if pde.solver.path not in ("auto", "steps"):
        raise InputError(f'solver.path: with a storage it is "auto" or "steps", and not "{pde.solver.path}"')
    if kind == "least-squares" if is_random else not term.score.is_log_density:
        cause = "ignores the random forcing; remove forcing.std" if is_random else "needs an ensemble; give forcing.std"
        raise InputError(f"score.kind: on records in time the {kind} score {cause}")
    if pde.forcing.duration and "std" not in pde.forcing.model_fields_set:
        raise InputError("forcing.duration has no effect without forcing.std; remove it")
