"""The ensembles of a dynamic model beside records: their score, and what is shown of a fit."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.parallel import on_root, together
from parinv.data.records import Records
from parinv.dynamics import Ensemble
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.problem.refinement import Steps
from parinv.problem.roles import Against, Comparison, Method
from parinv.scores.features import Composed
from parinv.scores.series import Features
from parinv.series import pictures
from parinv.series.batches import Batches
from parinv.series.ensembles import as_if_halved, ensembles_of
from parinv.series.evidence import ensemble_variance, is_likelihood, missing_constant
from parinv.series.examination import add_start, examine
from parinv.series.folds import Folds
from parinv.series.method import scanned
from parinv.series.objective import BatchScores, ensemble_scores
from parinv.series.predictive import Predictive
from parinv.series.resampling import ENOUGH_BATCHES, made_rows
from parinv.series.scoring import Scored, chosen_features
from parinv.series.screening import SetAside, add_set_aside, mended, to_set_aside, without
from parinv.series.setup import Setup
from parinv.series.steps import add_steps
from parinv.series.trial import Rehearsal
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.sandwich import Shares
from parinv.uncertainty.verification import Trial

_ENOUGH_SCENARIOS = 20
_CROSS_VALIDATED = "the fitted records, with each part left out in turn"
AGAINST = {
    "held out": "the held-out records",
    "truth": "fresh records of the truth",
    "fitted": "the fitted records (none are held out)",
}


@dataclass(frozen=True)
class Treatment:
    """What a builder that knows more of its model, as a grid's does, may do otherwise."""

    features: Callable[[Setup, Batches], Features | None] = chosen_features
    scores: Callable[[Setup, Batches, Scored, Sequence[Ensemble]], BatchScores] = ensemble_scores
    examine: Callable[[Result, Setup], None] = examine
    describe: Callable[[Result, "SeriesComparison"], None] | None = None
    method: Method = scanned
    drifts: bool = False
    """The samples have drifted for far longer than the model's, which is no misfit. Only features are shown."""
    looks_further: bool = True
    """After the fit it screens the readings, profiles loose parameters, carries their errors into the predictions and
    cross-validates. A grid screens its own records, and its paths are dear."""


class SeriesComparison(Comparison):
    """It names no `statistics`: its score depends on no field, so its sizes and lengths are fitted like any scalar."""

    objective: BatchScores

    def __init__(self, setup: Setup, records: Records, treatment: Treatment, aside: Sequence[SetAside] = ()) -> None:
        self.setup, self.records, self._treatment, self._steps = setup, records, treatment, Steps()
        self.names, self.method, self.looks_further = setup.names, treatment.method, treatment.looks_further
        self._given, self._aside = setup.batches(records), aside
        self._mended = mended(records, self._given, aside) if aside else records
        self.batches = without(setup.batches(self._mended), aside) if aside else self._given
        self._influence: Array | None = None
        self.ensembles = ensembles_of(setup, self.batches, setup.stream.child("forcing"), setup.box.start)
        """One for each experiment."""
        with together(setup.run.layout.world):
            self.scored = Scored.of(treatment.features(setup, self.batches), self.batches)
        self._mapped, self.objective = Composed(self.scored.features), self._scores(self.ensembles)

    @property
    def rows(self) -> int:
        return self.objective.rows

    @property
    def is_random(self) -> bool:
        return bool(self.setup.model.processes)

    @property
    def is_likelihood(self) -> bool:
        return is_likelihood(self.setup, self.scored)

    def missing_constant(self, estimate: Array) -> float:
        return missing_constant(self.setup, self.objective, estimate)

    @property
    def ensemble_variance(self) -> float:
        return ensemble_variance(self.objective)

    def screened(self, estimate: Array, stage: str) -> "SeriesComparison":
        setup, run = self.setup, self.setup.run
        if not (self.looks_further and setup.term.screen and setup.has_data):
            return self

        def found() -> dict[str, Array]:
            aside = to_set_aside(setup, self._given, self.batches.experiments, self.ensembles, estimate)
            return {"aside": np.reshape(aside, (-1, len(SetAside._fields)))}

        with run.progress.task("screening the readings"):
            rows = run.remember(stage, lambda: on_root(run.layout.world, found))["aside"].tolist()
        aside = [SetAside(int(batch), int(sample), int(channel), value) for batch, sample, channel, value in rows]
        if [each[:3] for each in aside] == [each[:3] for each in self._aside]:
            self._aside = aside  # this fit tells better what they should have read
            return self
        return SeriesComparison(setup, self.records, self._treatment, aside)

    def influenced(self, influence: Array) -> "SeriesComparison":
        influenced = copy(self)
        influenced._influence = influence
        return influenced

    def shares(self, estimate: Array) -> Shares:
        scores = self.objective
        draws = [each.observed[None] for each in scores.experiments]
        if self._has_few_batches:
            made = made_rows(self.setup, scores, self._mapped, estimate, self.batches.observed.size)
            draws = [np.concatenate(pair) for pair in zip(draws, made, strict=True)]
        return Shares(partial(scores.by_batch, observed=draws), scores.scenarios, self.setup.term.cut)

    @property
    def stepped(self) -> Setup | None:
        return self.setup if self.setup.has_data else None

    @property
    def noises(self) -> list[str]:
        return [name for name in self.setup.sensors if name in self.setup.guesses]

    def on(self, halvings: int) -> "SeriesComparison":
        finer = self.setup.halved(halvings - self.setup.halvings)
        return SeriesComparison(finer, self.records, self._treatment, self._aside)

    def judged(self, steps: Steps) -> "SeriesComparison":
        judged = copy(self)
        judged._steps = steps
        return judged

    def before_halving(self) -> BatchScores:
        return self._scores([as_if_halved(each) for each in self.ensembles])

    def describe(self, result: Result) -> None:
        setup, records, batches, section = self.setup, self.records, self.batches, self.scored.section
        result.summary |= {
            "batches": len(batches.observed),
            "scored_rows": self.rows,
            "scored_outputs": self.objective.experiments[0].observed.shape[2],
            "steps": batches.timeline.steps,
            "features": section and section.model_dump(exclude_none=True),
        }
        times, count = batches.timeline.samples, len(batches.observed)
        if not self._treatment.drifts:
            result.note("series.scored", batches=count, names=batches.quantities, source=records.source, times=times)
        if self._treatment.describe:
            self._treatment.describe(result, self)
        setup.add_records(result, records)
        result.note("series.unused", names=records.ignored)
        if count * len(times) < 0.25 * len(records.labels) * len(records.times):
            result.note("series.narrow_window")
        if section and not (setup.term.features or section.series):
            result.note("series.chosen_features", block=section.block, pool=section.pool)
        if batches.interval:
            result.note("series.gaps", share=np.isnan(self._mapped(self._given.observed)[0]).mean())
        result.note("series.left_out", count=batches.left_out)
        result.note("series.noise_left_out", names=setup.left_out)
        for obstacle, keys in setup.kept.items():
            result.note("series.taken_as_known", keys=keys, obstacle=obstacle)

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        setup, batches, scenarios = self.setup, self.objective.batches, self.objective.scenarios
        if posterior and posterior.rest is None:  # these are the sandwich's errors
            if self._has_few_batches:
                result.note("series.few_batches" if setup.model.processes else "series.residuals", batches=batches)
            if scenarios < _ENOUGH_SCENARIOS:
                result.note("series.few_scenarios", scenarios=scenarios)
            elif scenarios < batches:
                result.note("series.ensemble_share", scenarios=scenarios, batches=batches)
        if self.looks_further:
            add_set_aside(result, self.records, self._given, self._aside)
        add_start(result, setup, self.ensembles[0], parameters_of(self.names, values))
        add_steps(result, setup, self._steps, [self.batches.timeline])

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Records | None) -> None:
        setup, predictive, drifts = self.setup, self._predictive(values, posterior), self._treatment.drifts

        def paths_of(ensemble: Ensemble) -> Array:
            if self.is_random:
                return predictive.members(ensemble, setup.scenarios, setup.stream.child("noise"))
            return pictures.members(ensemble, predictive.estimate, 1)

        def band_of(ensemble: Ensemble, paths: Array) -> Array:
            if len(paths) > 1:
                return np.quantile(paths, [0.5, 0.05, 0.95], axis=0)
            return predictive.band(ensemble, paths[0]) if len(predictive.root) and not self.is_random else paths

        def predictions() -> Result:
            predicted = [*map(paths_of, self.ensembles)]
            found = Result(arrays=pictures.views_of(self.batches, self.scored, predicted[0], drifts))
            if not drifts:
                bands = [*map(band_of, self.ensembles, predicted)]
                found.tables["predictions"] = pictures.prediction_table(self.batches, bands)
            return found

        result.absorb(on_root(setup.run.layout.world, predictions))

    def trial(self, values: Values, posterior: Posterior | None, data: Records, against: Against) -> Trial | None:
        """Batches with other known inputs than the first would need ensembles of their own, and are left out."""
        setup, predictive = self.setup, self._predictive(values, posterior)
        batches = self.batches if data is self.records else setup.batches(data)
        folds = self._folds(predictive.estimate) if against == "fitted" else None
        label = _CROSS_VALIDATED if folds else AGAINST[against]
        label += ", in their first experiment" if len(batches.experiments) > 1 else ""
        batches = replace(batches, experiments=batches.experiments[:1])
        [ensemble] = ensembles_of(setup, batches, setup.stream.child("fresh forcing"), predictive.estimate)
        rehearsal = Rehearsal(predictive, ensemble, self._mapped, setup.stream.child("fresh noise"))
        with together(setup.run.layout.world):
            observed = batches.observed[batches.experiments[0].batches]
            return None if setup.run.layout.world.rank else rehearsal.trial(label, observed, folds)

    def forecaster(self, data: Records, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        """A row for each time and quantity of each experiment, which goes by its first batch."""
        data = self._mended if data is self.records else data
        setup, batches, tables = self.setup, self.setup.batches(data, whole=True), []
        estimate, first = parameters_of(self.names, values), self.batches.experiments[0]
        if not setup.has_readings(data):
            start = dict(zip(setup.model.system.states, self.ensembles[0].initial(estimate)[0].tolist(), strict=False))
            measured = {name: start[name] for name in first.initial}
            batches = replace(batches, experiments=[replace(each, initial=measured) for each in batches.experiments])
        ensembles = ensembles_of(setup, batches, setup.stream.child("forecast"), estimate)
        samples = batches.timeline.samples
        rows = np.ones((len(data.labels), len(samples)), bool) if data.rows is None else data.rows[:, -len(samples) :]
        asked = np.array([rows[experiment.batches].any(axis=0) for experiment in batches.experiments])
        for experiment, is_asked in zip(batches.experiments, asked, strict=True):
            batch = experiment.batches[0]
            times = {"batch": batch + 1} | pictures.time_columns(batches.clocks[batch], samples[is_asked])
            tables.append(pd.DataFrame(times).merge(pd.DataFrame({"quantity": setup.quantities}), how="cross"))

        def outputs(parameters: Array, number: int) -> Array:
            simulations = (replace(each, derivatives="none").at(parameters) for each in ensembles)
            paths = np.array([each.forward(range(number, number + 1)) for each in simulations])
            return paths.reshape(*asked.shape, -1)[asked]

        return pd.concat(tables, ignore_index=True), outputs

    @property
    def _has_few_batches(self) -> bool:
        return self.objective.batches < max(ENOUGH_BATCHES, 2 * len(self.names))

    def _scores(self, ensembles: Sequence[Ensemble]) -> BatchScores:
        with together(self.setup.run.layout.world):
            return self._treatment.scores(self.setup, self.batches, self.scored, ensembles)

    def _predictive(self, values: Values, posterior: Posterior | None) -> Predictive:
        return Predictive.of(self.setup, values, posterior if self.looks_further else None)

    def _folds(self, estimate: Array) -> Folds | None:
        if self._influence is None or not self.names or self.objective.experiments[0].ensemble is not self.ensembles[0]:
            return None
        with self.setup.run.progress.task("cross-validating"):
            return Folds.of(self.objective, estimate, self.setup.box, self._influence, self.setup.run)
