"""Predictions at the wells on fresh scenarios, and their verification."""

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import on_root
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.job.field.fitting import Fitting
from parinv.job.field.outputs import predictions_table
from parinv.job.field.posterior import FieldPosterior
from parinv.storage.results import Result
from parinv.uncertainty.forecast import Forecast, gaussian_draws
from parinv.uncertainty.verification import MEMBERS, add_verification, every_score

_SUSPECT, _SCREENED_SURVEYS = 5.0, 100
_FRESH_SCENARIOS, _FRESH_SOLVES, _FRESH_SURVEYS = 2000, 128, 20


def add_predictions(result: Result, fitting: Fitting, estimate: Array, posterior: FieldPosterior | None) -> None:
    """With a `posterior`, they include the field's uncertainty."""
    job, problem, wells = fitting.job, fitting.problem, fitting.wells
    everywhere = wells.joined(problem.new_wells) if problem.new_wells else wells
    count = job.predictions.scenarios or (_FRESH_SCENARIOS if problem.forms.shares_operator else _FRESH_SOLVES)
    model = problem.model("fresh forcing", count, problem.sensors_at(everywhere) if problem.new_wells else None)
    forecast = Forecast(
        ensemble_moments(model, estimate, count, fitting.layout),
        posterior.output_covariance(model) if posterior else np.zeros((len(everywhere.points),) * 2),
        max(fitting.assumed_noise, job.observations.noise),
    )
    result.tables["predictions"] = predictions_table(everywhere, forecast, len(wells.points))
    if problem.wells.surveys and forecast.noise:
        result.findings += _suspects(everywhere, forecast)
    _verify(result, fitting, everywhere, forecast, all_members(model, estimate, min(count, MEMBERS), fitting.layout))


def _suspects(wells: Wells, forecast: Forecast) -> list[str]:
    """The reading that fits worst, if it is so far off that it may be mistyped."""
    surprises = np.array([forecast.surprises(readings) for readings in wells.readings[:_SCREENED_SURVEYS]])
    survey, well = np.unravel_index(np.argmax(surprises), surprises.shape)
    if surprises[survey, well] < _SUSPECT:
        return []
    return [
        f"Check well {wells.names[well]} in '{wells.surveys[survey]}' ({wells.places[well]}): its reading, "
        f"{wells.readings[survey, well]:g}, is {surprises.max():.0f} standard deviations from what the others imply."
    ]


def _verify(result: Result, fitting: Fitting, wells: Wells, forecast: Forecast, members: Array) -> None:
    """On held-out wells if there are any, else on fresh surveys of the true field, else on the fitted readings."""
    run, fitted, noise = fitting.run, len(fitting.wells.points), fitting.job.observations.noise
    generator, points = run.stream("verification").generator(), wells.points[:fitted]
    members, field_covariance = members[:, :fitted], forecast.field_covariance[:fitted, :fitted]
    observed, against = fitting.wells.readings, "the fitted readings (none are held out)"
    errors = None
    if (held := ~np.isnan(wells.readings[:, fitted:]).all(axis=1)).any():
        # The surveys' wells stand side by side, as one batch: each has its own forcing, found from the fitted wells.
        readings = wells.readings[held][: max(2000 // (len(wells.points) - fitted), 1)]
        given = [forecast.given(np.where(np.arange(len(row)) < fitted, row, np.nan)) for row in readings]
        members = np.hstack(
            [mean[fitted:] + gaussian_draws(spread[fitted:, fitted:], MEMBERS, generator) for mean, spread in given]
        )
        observed, against = readings[:, fitted:].reshape(1, -1), "the held-out wells"
        points = np.tile(wells.points[fitted:], (len(readings), 1))
    elif fitting.truth is not None and not fitting.problem.wells.surveys:
        errors = gaussian_draws(field_covariance, len(members), generator)
        members = members + errors
        observed, against = (
            fitting.made_readings(fitting.truth, _FRESH_SURVEYS, "held-out"),
            "fresh surveys of the true field",
        )

    def add() -> None:
        noisy = members + noise * generator.standard_normal(members.shape)
        scores = every_score(fitting.job.score, members, noisy, observed, forecast.noise, points)
        add_verification(result, run, against, noisy, observed, scores, errors)

    on_root(run.layout.world, add)
