"""Predictions at the wells on fresh scenarios, and their trial against readings."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.outputs import predictions_table
from parinv.problem.roles import Against
from parinv.storage.results import Result
from parinv.uncertainty.forecast import Forecast, gaussian_draws
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import MEMBERS, ScoredRows, Trial

if TYPE_CHECKING:
    from parinv.pde.comparison import FieldComparison

_SUSPECT, _SCREENED_SURVEYS = 5.0, 100
_FRESH_SCENARIOS, _FRESH_SOLVES = 2000, 128


class Outlook:
    """At the fitted wells and any `further` ones. With a posterior, it includes the unknowns' uncertainty."""

    def __init__(
        self, comparison: "FieldComparison", values: Values, posterior: Posterior | None, further: Wells | None
    ) -> None:
        simulator, self._fitted = comparison.simulator, len(comparison.wells.points)
        self._simulator, self.further, self._noise = simulator, further, simulator.noise_at(values)
        self._wells = comparison.wells.joined(further) if further else comparison.wells
        count = simulator.pde.fresh_scenarios or (
            _FRESH_SCENARIOS if simulator.forms.shares_operator else _FRESH_SOLVES
        )
        model = simulator.path("fresh forcing", count, simulator.sensors_at(self._wells) if further else None)
        parameters, layout = parameters_of(simulator.parameters, values), simulator.run.layout
        moments = ensemble_moments(model, parameters, count, layout)
        self._lacks_room = bool(posterior) and not comparison.has_room_for(model)
        covariance = np.zeros_like(moments.covariance)
        if posterior and not self._lacks_room:
            covariance = posterior.covariance(comparison.jacobian(model, posterior.space, posterior.point))
        self._forecast = Forecast(moments, covariance, max(comparison.assumed_noise, self._noise))
        self._members = all_members(model, parameters, min(count, MEMBERS), layout)
        self._generator = simulator.stream.child("verification").generator()

    def add_to(self, result: Result) -> None:
        wells, forecast = self._wells, self._forecast
        result.tables["predictions"] = predictions_table(wells, forecast, self._fitted)
        if self._lacks_room:
            result.note("field.no_field_errors")
        if not (self._simulator.wells.surveys and forecast.noise):
            return
        surprises = np.array([forecast.surprises(readings) for readings in wells.readings[:_SCREENED_SURVEYS]])
        survey, well = np.unravel_index(np.argmax(surprises), surprises.shape)
        if surprises[survey, well] >= _SUSPECT:
            where = {"well": wells.names[well], "survey": wells.surveys[survey], "place": wells.places[well]}
            result.note("field.suspect", **where, reading=wells.readings[survey, well], surprise=surprises.max())

    def at_fitted_wells(self, wells: Wells, against: Against) -> Trial:
        own = slice(self._fitted)
        if against == "fitted":
            return self._trial("the fitted readings (none are held out)", self._members[:, own], wells)
        return self._of_other_surveys("fresh surveys of the true field", own, wells)

    def at_further_wells(self) -> Trial:
        """Readings of a fitted survey are judged given that survey's others, and those of new surveys by themselves."""
        assert self.further
        fitted, readings = self._fitted, self._wells.readings
        if not (held := ~np.isnan(readings[:, fitted:]).all(axis=1)).any():
            return self._of_other_surveys("the held-out surveys", slice(fitted, None), self.further)
        # The surveys' wells stand side by side, as one batch: each has its own forcing, found from the fitted wells.
        readings = readings[held][: max(2000 // len(self.further.points), 1)]
        given = [self._forecast.given(np.where(np.arange(len(row)) < fitted, row, np.nan)) for row in readings]
        members = [
            mean[fitted:] + gaussian_draws(spread[fitted:, fitted:], MEMBERS, self._generator) for mean, spread in given
        ]
        points = np.tile(self.further.points, (len(readings), 1))
        side_by_side = replace(self.further, points=points, readings=readings[:, fitted:].reshape(1, -1))
        return self._trial("the held-out wells", np.hstack(members), side_by_side)

    def _of_other_surveys(self, against: str, own: slice, wells: Wells) -> Trial:
        errors = gaussian_draws(self._forecast.field_covariance[own, own], len(self._members), self._generator)
        return replace(self._trial(against, self._members[:, own] + errors, wells), shared_errors=errors)

    def _trial(self, against: str, members: Array, wells: Wells) -> Trial:
        noisy = members + self._noise * self._generator.standard_normal(members.shape)
        scored = ScoredRows(members, noisy, wells.readings, self._forecast.noise, wells.points)
        return Trial(against, noisy, wells.readings, scored)
