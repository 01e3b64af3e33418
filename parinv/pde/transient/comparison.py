"""A PDE in time beside its wells' records."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Values
from parinv.objective import agreed
from parinv.pde.outputs import add_fields
from parinv.pde.transient.curves import Curves
from parinv.pde.transient.outlook import RecordOutlook, places_table
from parinv.pde.transient.periodograms import Periodograms
from parinv.pde.transient.sequel import Sequel
from parinv.problem.roles import Against, Informative
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_AGAINST = {
    "fitted": "the fitted records",
    "truth": "fresh records of the true field",
    "held out": "the held-out records",
}


class _Objective:
    """A score of values by name, as a function of their entries end to end."""

    def __init__(self, score: Curves | Periodograms, simulator: "RecordSimulator") -> None:
        self._score, self._names, self._run = score, simulator.names, simulator.run
        rule, self._sizes = simulator.term.score, simulator.sizes
        self.weight = (rule.weight if rule.is_log_density else None) or 1.0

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


S = TypeVar("S", Curves, Periodograms)


class RecordComparison(Informative, Generic[S]):
    _how = ""
    """Its readings are predicted."""

    def __init__(self, simulator: "RecordSimulator", loggers: Loggers, score: S) -> None:
        self.simulator: RecordSimulator = simulator
        self._run, self._given = simulator.run, loggers
        self.priors, self.blocks = simulator.fields, {name: field.prior for name, field in simulator.fields.items()}
        self.points, self.names = dict.fromkeys(self.blocks, simulator.domain.points), simulator.names
        self._uses = simulator.uses(loggers)
        self.statistics = simulator.of_priors
        self._take(score)
        self._run.say("records.sizes", **self._sizes())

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
        self._outlooks = {id(each): self._outlook(each, values, posterior) for each in (self._given, held_out) if each}
        tables = [self._outlooks[id(self._given)].table().assign(use=self._uses)]
        if held_out:
            uses = simulator.uses(held_out)
            tables.append(self._outlooks[id(held_out)].table().assign(use=np.where(uses == "fitted", "held out", uses)))
        result.tables["predictions"] = pd.concat(tables, ignore_index=True)
        simulator.add_clock(result)
        if simulator.nuisances(self._given).has_level:
            fitted = tables[0][self._uses == "fitted"]
            offsets = (fitted["observed"] - fitted["ensemble_mean"]).groupby(fitted["name"]).mean()
            result.summary["offsets"] = offsets.to_dict()
            result.note("records.offsets", low=offsets.min(), high=offsets.max())
        if simulator.site:
            simulator.site.predict(result, values)
            simulator.site.forecast(result, values, posterior, Sequel(simulator, self.score, values))

    def trial(self, values: Values, posterior: Posterior | None, data: Loggers, against: Against) -> Trial | None:
        outlook = self._outlooks.get(id(data)) or self._outlook(data, values, posterior, is_alone=against == "truth")
        return outlook.trial(_AGAINST[against] + self._how, self.simulator.uses(data) == "fitted")

    def forecaster(self, data: Loggers, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        simulator = self.simulator
        recorder, stream = simulator.recorder(data, simulator.forms.forcing), simulator.stream.child("forecast")

        def outputs(parameters: Array, number: int) -> Array:
            own = self.objective.named(parameters)
            return simulator.simulated(recorder, own, simulator.statistics.duration(own), stream.child(str(number)))

        return places_table(data), outputs

    def _take(self, score: S) -> Self:
        self.score: S = score
        self.objective: _Objective = _Objective(score, self.simulator)
        return self

    @abstractmethod
    def _outlook(
        self, data: Loggers, values: Values, posterior: Posterior | None, is_alone: bool = False
    ) -> RecordOutlook:
        """Records that stand alone are of another draw of the forcing than the fitted ones."""

    def _sizes(self) -> dict[str, int | str]:
        simulator, recorder = self.simulator, self.score.recorder
        return {
            "states": simulator.forms.space.dim(),
            "vertices": simulator.domain.space.dim() * sum(not each.is_uniform for each in simulator.fields.values()),
            "wells": len(np.unique(recorder.loggers.well)),
            "readings": len(recorder.loggers.times),
            "path": "steps" if recorder.takes_steps or not simulator.site else "shifts",
            "shifts": len(recorder.shifts) if recorder.lattice or not recorder.takes_steps else 0,
        }
