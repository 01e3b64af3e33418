"""A PDE in time beside its wells' records."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Space, Values
from parinv.objective import agreed
from parinv.pde.outputs import add_fields
from parinv.pde.transient.band_rules import EnsembleRule
from parinv.pde.transient.curves import Curves, LinearCurves
from parinv.pde.transient.outlook import LeftOut, RecordOutlook, from_other_wells, of_curves, places_table
from parinv.pde.transient.periodograms import Periodograms
from parinv.pde.transient.sequel import Sequel
from parinv.problem.roles import Against, Informative
from parinv.storage.results import Result
from parinv.uncertainty.laplace import sketched
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_PROBES_PER_RANK = 3
"""For each direction that `max_rank` allows."""
_WEAKEST = 0.02
_AGAINST = {
    "fitted": "the fitted records",
    "truth": "fresh records of the true field",
    "held out": "the held-out records",
}


class _Objective:
    """A score of values by name, as a function of their entries end to end."""

    def __init__(self, score: Curves | Periodograms, simulator: "RecordSimulator") -> None:
        self._score, self._names, self._run = score, simulator.names, simulator.run
        self.weight, self._sizes = simulator.term.score.weight or 1.0, simulator.sizes
        if isinstance(score, Periodograms) and not simulator.term.score.is_log_density:
            self.weight = 1.0

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        with self._run.timings.phase("score"), np.errstate(all="ignore"):
            value, gradients = self._score(values := self.named(parameters))
        rows = [gradients[name][0] if name in gradients else 0 * values[name] for name in self._names]
        gradient = self.weight * np.concatenate(rows)
        self._run.layout.across.Bcast(gradient)
        return agreed(
            self._run.layout, self.weight * value, self._run.layout.within.allreduce(float(gradient.sum()))
        ), gradient

    def value(self, parameters: Array) -> float:
        return agreed(self._run.layout, self.weight * self._score.value(self.named(parameters)))

    def named(self, parameters: Array) -> Values:
        return dict(zip(self._names, np.split(parameters, np.cumsum(self._sizes)), strict=False))


class RecordComparison(Informative):
    """By `Periodograms` if the forcing is random, and else by `Curves`."""

    def __init__(self, simulator: "RecordSimulator", loggers: Loggers) -> None:
        self.simulator, self._run, self._given = simulator, simulator.run, loggers
        self.priors, self.blocks = simulator.fields, {name: field.prior for name, field in simulator.fields.items()}
        self.points, self.names = dict.fromkeys(self.blocks, simulator.domain.points), simulator.names
        self._uses = simulator.uses(loggers)
        self._take(simulator.fitted_score(loggers))
        # Many readings tell the statistics of a spectrum so well that they are fitted like any other unknown.
        self.statistics = [
            *simulator.of_priors,
            *(simulator.statistics.names if isinstance(self.score, Curves) else ()),
        ]
        self._run.say("records.sizes", **self._sizes())

    def renewed(self, values: Values, stage: str) -> Self:
        if isinstance(score := self.score, Curves) or not score.is_gap.any():
            return self
        stream, world = self.simulator.stream.child("gaps"), self._run.layout.world
        return copy(self)._take(
            score.with_gaps(**self._run.remember(stage, lambda: world.bcast(score.gaps_at(values, stream))))
        )

    def by_rule(self, values: Values) -> Self:
        simulator, score, other = self.simulator, copy(self.score), copy(self)
        if isinstance(score, Curves) or simulator.term.score.is_log_density:
            return self
        rule = score.rule = EnsembleRule(
            simulator.term.score,
            score.spectra.at(values),
            score.completed(values),
            score.bands.counts,
            self._given.wells.points,
            simulator.scenarios,
            simulator.stream.child("forcing"),
        )
        other.efficiency = rule.efficiency
        return other._take(score)

    def linear(self, space: Space, point: Array) -> LinearCurves | None:
        return LinearCurves.at(self.score, space, point) if isinstance(self.score, Curves) else None

    def curvature(self, space: Space, point: Array) -> Array:
        """By its products with random probes, so that no more than one band's rows are held at a time."""
        if isinstance(self.score, Curves):
            return super().curvature(space, point)
        layout, comm, stream = self._run.layout, space.comm, self._run.stream.child("probes of the curvature")
        count = min(_PROBES_PER_RANK * self.simulator.problem.uncertainty.max_rank, comm.allreduce(len(point)))
        probes = np.array([space.white_noise(stream, number) for number in range(count)])
        steps = {name: space.push_forward(point, probes, name) for name in self.names}
        products = {name: 0 * each for name, each in steps.items()}
        for rows in self.score.information(space.values(point), (layout.across.rank, layout.groups)):
            with self._run.timings.phase("curvature"):
                rows = {name: each for name, each in rows.items() if name in steps}
                counted = [name for name in rows if name in self.blocks or comm.rank == 0]  # all ranks have a scalar
                changes = np.zeros((count, len(next(iter(rows.values())))))
                changes = summed(comm, sum((steps[name] @ rows[name].T for name in counted), changes))
                for name, each in rows.items():
                    products[name] += changes @ each
            self._run.pause()
        whole = space.pull_back(point, {name: summed(layout.across, each) for name, each in products.items()})
        found = sketched(probes, self.objective.weight * whole, comm)
        return layout.across.bcast(found.rows[found.curvatures > _WEAKEST])

    def describe(self, result: Result) -> None:
        simulator, sizes = self.simulator, self._sizes()
        result.summary |= {"path": sizes["path"], "solver": simulator.method}
        result.summary["readings_set_aside"] = int(np.sum(self._uses == "set aside"))
        result.note("records.sizes", **sizes)
        for use, note in (("set aside", "records.set_aside"), ("pumped", "records.pumped")):
            if (is_unused := self._uses == use).any():
                wells = np.unique(np.take(self._given.wells.names, self._given.well[is_unused])).tolist()
                result.note(note, count=int(is_unused.sum()), wells=wells)
        result.notes += simulator.notes

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        if self.simulator.site:
            self.simulator.site.report(result, values, posterior)
        add_fields(result, self.simulator, self._given.wells, values, values, posterior)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Loggers | None) -> None:
        simulator = self.simulator
        self._left_out = (
            LeftOut.of(self.score, values, posterior) if posterior and isinstance(self.score, Curves) else None
        )
        if self._left_out and held_out:
            result.note("records.widened", title=self._left_out.title, factor=self._left_out.widening)
        self._outlooks = {id(each): self._outlook(each, values, posterior) for each in (self._given, held_out) if each}
        tables = [self._outlooks[id(self._given)].table().assign(use=self._uses)]
        if held_out:
            uses = simulator.uses(held_out)
            tables.append(self._outlooks[id(held_out)].table().assign(use=np.where(uses == "fitted", "held out", uses)))
        result.tables["predictions"] = pd.concat(tables, ignore_index=True)
        simulator.add_clock(result)
        if isinstance(self.score, Periodograms):
            self._add_spectra(result, self.score, values)
        if simulator.site:
            simulator.site.predict(result, values)
            simulator.site.forecast(result, values, posterior, Sequel(simulator, self.score, values))

    def trial(self, values: Values, posterior: Posterior | None, data: Loggers, against: Against) -> Trial | None:
        if against == "fitted" and self._left_out and isinstance(self.score, Curves):
            return self._left_out.trial(self.score, self.simulator.stream.child("verification"))
        outlook = self._outlooks.get(id(data)) or self._outlook(data, values, posterior, is_alone=against == "truth")
        title = _AGAINST[against] + (
            ", each predicted from the other wells" if isinstance(self.score, Periodograms) else ""
        )
        return outlook.trial(title, self.simulator.uses(data) == "fitted")

    def forecaster(self, data: Loggers, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        simulator = self.simulator
        recorder, stream = simulator.recorder(data, simulator.forms.forcing), simulator.stream.child("forecast")

        def outputs(parameters: Array, number: int) -> Array:
            own = self.objective.named(parameters)
            return simulator.simulated(recorder, own, simulator.statistics.duration(own), stream.child(str(number)))

        return places_table(data), outputs

    def _take(self, score: Curves | Periodograms) -> Self:
        self.score = score
        self.objective: _Objective = _Objective(score, self.simulator)
        return self

    def _outlook(
        self, data: Loggers, values: Values, posterior: Posterior | None, is_alone: bool = False
    ) -> RecordOutlook:
        """Records that stand alone are of another draw of the forcing than the fitted ones."""
        simulator, score, count = self.simulator, self.score, len(self._given.wells.points)
        nuisances, stream = simulator.nuisances(data), simulator.stream.child("verification")
        if isinstance(score, Curves):
            curves = score if data is score.recorder.loggers else simulator.score_of(data)
            assert isinstance(curves, Curves)
            widening = self._left_out.widening if self._left_out and data is not self._given else 1.0
            return of_curves(curves, simulator.statistics, nuisances, values, posterior, widening, stream)
        fitted, first = score.recorder.loggers, 0
        recorder = score.recorder if data is fitted else simulator.recorder(data, simulator.forms.forcing)
        if data is not self._given:
            joint, first = (data, 0) if is_alone else (replace(fitted, wells=fitted.wells.joined(data.wells)), count)
            score = simulator.score_of(joint)
        assert isinstance(score, Periodograms)
        return from_other_wells(score, count, data, recorder.means(values), first, nuisances, values, stream)

    def _add_spectra(self, result: Result, score: Periodograms, values: Values) -> None:
        """Each well's, as densities in cycles for each unit of time."""
        bands, interval = score.bands, score.lattice.interval
        for name, matrices in (("observed", score.pooled(values)), ("fitted", score.spectra.at(values))):
            result.arrays[f"spectra/{name}"] = 2 * interval * np.einsum("bii->bi", matrices).real[bands.middles > 0]
        result.arrays["spectra/frequencies"] = bands.middles[bands.middles > 0] / interval
        result.arrays["spectra/counts"] = bands.counts[bands.middles > 0]

    def _sizes(self) -> dict[str, int | str]:
        simulator, score = self.simulator, self.score
        recorder, is_random = score.recorder, isinstance(score, Periodograms)
        return {
            "states": simulator.forms.space.dim(),
            "vertices": simulator.domain.space.dim() * sum(not each.is_uniform for each in simulator.fields.values()),
            "wells": len(np.unique(recorder.loggers.well)),
            "readings": len(recorder.loggers.times),
            "bins": 0 if isinstance(score, Periodograms) else len(score.counts),
            "bands": len(score.bands.counts) if isinstance(score, Periodograms) else 0,
            "path": "steps" if recorder.takes_steps or not simulator.site else "shifts",
            "shifts": len(recorder.shifts) if is_random or not recorder.takes_steps else 0,
        }
