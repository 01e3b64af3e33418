"""Predictions at the wells on fresh scenarios, and their trial against readings."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.total import parameters_of
from parinv.pde.linearisation import FieldLinearisation
from parinv.pde.outputs import predictions_table
from parinv.pde.scrutiny import Scrutiny
from parinv.scores.marginals import solved
from parinv.storage.results import Result
from parinv.uncertainty.diagnostics import SharedError
from parinv.uncertainty.forecast import Forecast, gaussian_draws
from parinv.uncertainty.linearised import Correction
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import MEMBERS, ScoredRows, Trial

if TYPE_CHECKING:
    from parinv.pde.comparison import FieldComparison

_FRESH_SCENARIOS, _FRESH_SOLVES = 2000, 128
_MOST_JUDGED = 2000
"""Readings."""


class Outlook:
    """At the fitted wells and any `further` ones. With a posterior, it includes the unknowns' uncertainty."""

    def __init__(self, comparison: "FieldComparison", posterior: Posterior | None, further: Wells | None) -> None:
        assert comparison.estimate
        simulator, self._fitted = comparison.simulator, len(comparison.wells.points)
        (space, point), layout = comparison.estimate, simulator.run.layout
        self._simulator, self.further, self._comparison = simulator, further, comparison
        self._wells = wells = comparison.wells.joined(further) if further else comparison.wells
        count = simulator.pde.fresh_scenarios or (
            _FRESH_SCENARIOS if simulator.forms.shares_operator else _FRESH_SOLVES
        )
        sensors, values = simulator.sensors_at(wells) if further else simulator.sensors, space.values(point)
        model, parameters = simulator.path("fresh forcing", count, sensors), parameters_of(simulator.parameters, values)
        (mean, covariance), members = (
            ensemble_moments(model, parameters, count, layout),
            all_members(model, parameters, min(count, MEMBERS), layout),
        )
        self._generator, self._scrutiny = simulator.stream.child("verification").generator(), None
        self._lacks_room = not simulator.can_linearise(wells)
        statistics = comparison.correction.statistics if comparison.correction else values
        self._noise = simulator.noise.size(statistics) * simulator.noise.factors(wells)
        noise, shift, errors = np.maximum(self._noise, comparison.assumed_noise), 0 * mean, 0 * covariance
        members, self._widening = members - mean, 1.0
        if comparison.likelihood() and not self._lacks_room:
            near, correction = self._linearised(posterior)
            is_fitted = comparison.near and comparison.correction and comparison.near.point is point
            judged = (comparison.near, comparison.correction, comparison.wells) if is_fitted else (near, correction, wells)
            self._scrutiny = Scrutiny(*judged, simulator.forms.equation.fixed)
            shift, errors = self._mean_and_errors(near, correction, posterior)
            own, widening = correction.remainder.own, correction.widening
            self._widening = widening
            members = widening * (members + gaussian_draws(own, len(members), self._generator))
            covariance = widening**2 * (covariance + own)
        self._forecast, self._members = (
            Forecast(Moments(mean + shift, covariance), errors, noise),
            members + mean + shift,
        )

    def add_to(self, result: Result) -> None:
        result.tables["predictions"] = predictions_table(self._wells, self._forecast, self._fitted)
        if self._lacks_room:
            result.note("field.no_field_errors")
        if self._scrutiny and self._simulator.wells.surveys:
            self._scrutiny.add_suspect(result)

    def cross_validated(self) -> Trial | None:
        """Each fitted reading beside what the others predict for it. The surveys stand side by side, as one batch."""
        if not self._scrutiny:
            return None
        fitted = self._comparison.wells
        judged = np.s_[: min(max(_MOST_JUDGED // self._fitted, 1), len(self._scrutiny.left_out[0])), : self._fitted]
        means, deviations, readings = (each[judged].ravel() for each in (*self._scrutiny.left_out, fitted.readings))
        seen = ~np.isnan(readings)
        members = means[seen] + deviations[seen] * self._generator.standard_normal((MEMBERS, seen.sum()))
        trial = self._trial(
            "the fitted readings, each predicted from the others", self._members[:, : self._fitted], fitted
        )
        return replace(trial, members=members, observed=readings[None, seen])

    def at_fitted_wells(self, wells: Wells) -> Trial:
        return self._of_other_surveys("fresh surveys of the true field", slice(self._fitted), wells)

    def at_further_wells(self) -> Trial:
        """Readings of a fitted survey are judged given that survey's others, and those of new surveys by themselves."""
        assert self.further
        fitted, readings = self._fitted, self._wells.readings
        if not (held := ~np.isnan(readings[:, fitted:]).all(axis=1)).any():
            return self._of_other_surveys("the held-out surveys", slice(fitted, None), self.further)
        # The surveys' wells stand side by side, as one batch: each has its own forcing, found from the fitted wells.
        readings = readings[held][: max(_MOST_JUDGED // len(self.further.points), 1)]
        given = [self._forecast.given(np.where(np.arange(len(row)) < fitted, row, np.nan)) for row in readings]
        members = [
            mean[fitted:] + gaussian_draws(spread[fitted:, fitted:], MEMBERS, self._generator) for mean, spread in given
        ]
        points, sensors = (
            np.tile(self.further.points, (len(readings), 1)),
            np.tile(range(fitted, readings.shape[1]), len(readings)),
        )
        side_by_side = replace(self.further, points=points, readings=readings[:, fitted:].reshape(1, -1))
        return self._trial("the held-out wells", np.hstack(members), side_by_side, sensors)

    def _linearised(self, posterior: Posterior | None) -> tuple[FieldLinearisation, Correction]:
        """The fit's own last linearisation, if that has all the wells."""
        comparison, simulator = self._comparison, self._simulator
        assert comparison.estimate
        (space, point), near, correction = comparison.estimate, comparison.near, comparison.correction
        if near and correction and near.point is point and not self.further:
            return near, correction
        sensors = simulator.sensors_at(self._wells) if self.further else None
        model, read = simulator.path("forcing", simulator.scenarios, sensors), comparison.readings(self._wells)
        near, fitted = FieldLinearisation(simulator, model, read, space, point), near
        if fitted:
            near.pull[: self._fitted] = fitted.pull
        remainder = comparison.remainder_of(near, posterior.rest.rows if posterior and posterior.rest else None)
        if correction and correction.errors is not None:
            return near, correction._replace(remainder=remainder)
        return near, Correction(remainder._replace(bias=0 * remainder.bias), near.values)

    def _mean_and_errors(
        self, near: FieldLinearisation, correction: Correction, posterior: Posterior | None
    ) -> tuple[Array, Array]:
        """What the readings tell of the remainder; and the covariance of it and of the linear part together."""
        (bias, shared, _), (seen, misfit, noise, _) = (
            correction.remainder,
            near.pooled(correction.remainder, correction.statistics),
        )
        gain = solved(noise + shared[np.ix_(seen, seen)], shared[seen]).T
        if not posterior:
            return bias + gain @ misfit, 0 * shared
        linear = posterior.covariance(near.jacobian - gain @ near.jacobian[seen])
        return bias + gain @ misfit, linear + shared - gain @ shared[seen]

    def _of_other_surveys(self, against: str, own: slice, wells: Wells) -> Trial:
        errors = gaussian_draws(self._forecast.field_covariance[own, own], len(self._members), self._generator)
        shared = SharedError(errors, math.sqrt(max(math.log(self._widening), 0.0)))
        return replace(self._trial(against, self._members[:, own] + errors, wells, own), shared=shared)

    def _trial(self, against: str, members: Array, wells: Wells, sensors: slice | Array | None = None) -> Trial:
        sensors = slice(self._fitted) if sensors is None else sensors
        noisy = members + self._noise[sensors] * self._generator.standard_normal(members.shape)
        scored = ScoredRows(members, noisy, wells.readings, self._forecast.noise[sensors], wells.points)
        return Trial(
            against,
            noisy,
            wells.readings,
            scored,
            doubts=self._scrutiny.doubts() if self._scrutiny and self._simulator.wells.surveys else (),
        )
