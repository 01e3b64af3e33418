"""Predictions at the wells on fresh scenarios, and their trial against readings."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from parinv.base.chain import Array, Moments
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.total import parameters_of
from parinv.pde.linearisation import FieldLinearisation
from parinv.pde.outputs import predictions_table
from parinv.pde.scrutiny import Scrutiny
from parinv.pde.seen import SeenForcing
from parinv.scores.base import moments_of
from parinv.scores.marginals import solved
from parinv.storage.results import Result
from parinv.uncertainty.diagnostics import SharedError
from parinv.uncertainty.forecast import Forecast, gaussian_draws
from parinv.uncertainty.linearised import Adjustment
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import MEMBERS, ScoredRows, Trial

if TYPE_CHECKING:
    from parinv.pde.comparison import FieldComparison

_MOST_JUDGED = 2000
"""Readings."""


class Outlook:
    """At the fitted wells and any `further` ones. With a posterior, it includes the unknowns' uncertainty."""

    def __init__(self, comparison: "FieldComparison", posterior: Posterior | None, further: Wells | None) -> None:
        assert comparison.estimate
        self._comparison, self._simulator, self.further = comparison, comparison.simulator, further
        simulator, adjustment = comparison.simulator, comparison.adjustment
        self._space, self._point = comparison.estimate
        self._wells = comparison.wells.joined(further) if further else comparison.wells
        self._sensors = simulator.sensors_at(self._wells) if further else simulator.sensors
        self._fitted, values = len(comparison.wells.points), self._space.values(self._point)
        self._generator, self._widening = simulator.stream.child("verification").generator(), 1.0
        self._noise = comparison.noises(adjustment.statistics if adjustment else values, self._wells)
        self._scrutiny: Scrutiny | None = None

        (mean, covariance), members = self._fresh(parameters_of(simulator.parameters, values))
        deviations, errors, self._shared = members - mean, 0 * covariance, 0 * covariance
        if comparison.likelihood() and simulator.can_linearise(self._wells):
            near, adjustment = self._linearised(posterior)
            shift, errors = self._mean_and_errors(near, adjustment, posterior)
            mean, own, self._widening = mean + shift, adjustment.remainder.own, adjustment.widening
            deviations += gaussian_draws(own, len(members), self._generator)
            covariance, self._shared = covariance + own, adjustment.remainder.shared
        noise = np.maximum(self._noise, simulator.noise.at(comparison.assumed_noise, self._wells))
        self._forecast = Forecast(Moments(mean, self._widening**2 * covariance), errors, noise)
        self._members = mean + self._widening * deviations

    def add_to(self, result: Result) -> None:
        result.tables["predictions"] = predictions_table(self._wells, self._forecast, self._fitted)
        if not self._simulator.can_linearise(self._wells):
            result.note("field.no_field_errors")
        if self._scrutiny and self._simulator.wells.surveys:
            self._scrutiny.add_suspect(result)

    def seen_by(self, survey: str) -> SeenForcing:
        wells, values = self._comparison.wells, self._space.values(self._point)
        readings, own = wells.readings[wells.surveys.index(survey)], slice(self._fitted)
        return SeenForcing(self._simulator, values, readings, self._forecast.noise[own], self._shared[own, own])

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
        points = np.tile(self.further.points, (len(readings), 1))
        sensors = np.tile(range(fitted, readings.shape[1]), len(readings))
        side_by_side = replace(self.further, points=points, readings=readings[:, fitted:].reshape(1, -1))
        return self._trial("the held-out wells", np.hstack(members), side_by_side, sensors)

    def _fresh(self, parameters: Array) -> tuple[Moments, Array]:
        """The moments of a large ensemble, and its first members."""
        simulator, layout = self._simulator, self._simulator.run.layout
        count = simulator.fresh_scenarios
        model = simulator.path("fresh forcing", count, self._sensors)
        members = all_members(model, parameters, min(count, MEMBERS), layout)
        if len(members) == count:  # each may have taken a Newton solve
            return moments_of([members], members.shape[1], MPI.COMM_SELF), members
        return ensemble_moments(model, parameters, count, layout), members

    def _linearised(self, posterior: Posterior | None) -> tuple[FieldLinearisation, Adjustment]:
        """At all the wells. The fit's own last one, if it has one there, serves as far as it reaches."""
        comparison, simulator, boundaries = self._comparison, self._simulator, self._simulator.forms.equation.fixed
        own, adjustment = comparison.near, comparison.adjustment
        if own and adjustment and own.point is self._point:
            self._scrutiny = Scrutiny(own, adjustment, comparison.wells, boundaries)
            if not self.further:
                return own, adjustment
        model = simulator.path("forcing", simulator.scenarios, self._sensors)
        near = FieldLinearisation(simulator, model, comparison.readings(self._wells), self._space, self._point)
        near.pull[: self._fitted] = own.pull if own else 0.0
        remainder = comparison.remainder_of(near, posterior.rest.rows if posterior and posterior.rest else None)
        if adjustment and adjustment.errors is not None:
            return near, adjustment._replace(remainder=remainder)
        adjustment = Adjustment(remainder._replace(bias=0 * remainder.bias), near.values)
        self._scrutiny = self._scrutiny or Scrutiny(near, adjustment, self._wells, boundaries)
        return near, adjustment

    def _mean_and_errors(
        self, near: FieldLinearisation, adjustment: Adjustment, posterior: Posterior | None
    ) -> tuple[Array, Array]:
        """What the readings tell of the remainder; and the covariance of it and of the linear part together."""
        bias, shared, *_ = adjustment.remainder
        seen, misfit, noise, _ = near.pooled(adjustment.remainder, adjustment.statistics)
        gain = solved(noise + shared[np.ix_(seen, seen)], shared[seen]).T
        if not posterior:
            return bias + gain @ misfit, 0 * shared
        linear = posterior.covariance(near.jacobian - gain @ near.jacobian[seen])
        return bias + gain @ misfit, linear + shared - gain @ shared[seen]

    def _of_other_surveys(self, against: str, own: slice, wells: Wells) -> Trial:
        errors = gaussian_draws(self._forecast.field_covariance[own, own], len(self._members), self._generator)
        shared = SharedError(errors, math.sqrt(max(math.log(self._widening), 0.0)))
        return replace(self._trial(against, self._members[:, own] + errors, wells, own), shared=shared)

    def _trial(
        self, against: str, members: Array, wells: Wells, sensors: slice | NDArray[np.intp] | None = None
    ) -> Trial:
        sensors = slice(self._fitted) if sensors is None else sensors
        noisy = members + self._noise[sensors] * self._generator.standard_normal(members.shape)
        scored = ScoredRows(members, noisy, wells.readings, self._forecast.noise[sensors], wells.points)
        doubts = self._scrutiny.doubts() if self._scrutiny and self._simulator.wells.surveys else []
        return Trial(against, noisy, wells.readings, scored, doubts=doubts)
