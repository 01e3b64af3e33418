"""What the fitted readings say against the model: each beside the others, and all beside its boundaries."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from parinv.base.chain import Array, Moments
from parinv.base.notes import Note
from parinv.base.parallel import summed
from parinv.data.wells import Wells
from parinv.pde.linearisation import FieldLinearisation
from parinv.scores.marginals import solved
from parinv.storage.results import Result
from parinv.uncertainty.forecast import left_out
from parinv.uncertainty.linearised import Adjustment

_SUSPECT, _SURVEYS = 5.0, 100
_FALSE_ALARMS = 0.1
"""For all boundaries together. Half as many come about, since estimated statistics take up some of the scatter."""
_TRUSTED = 0.5
"""Of the tilt. On twins, none of it leaves the test as far off centre as all of it does the other way."""


class Scrutiny:
    """By the model's linearisation at the estimate. Every rank makes one; its methods do not communicate."""

    def __init__(
        self, near: FieldLinearisation, adjustment: Adjustment, wells: Wells, boundaries: Iterable[str | int]
    ) -> None:
        remainder, self._wells, self._boundaries = adjustment.remainder, wells, list(boundaries)
        self._seen, misfit, noise, _ = near.pooled(remainder, adjustment.statistics)
        seen, prior = self._seen, near.gram + remainder.shared
        pull = solved(noise + remainder.shared[np.ix_(seen, seen)], misfit)
        self._total = prior[np.ix_(seen, seen)] + noise
        self._absorbed = prior - prior[:, seen] @ solved(self._total, prior[seen])
        mean = near.moments.mean + remainder.bias + remainder.shared[:, seen] @ pull
        self._survey = Moments(mean, near.moments.covariance + near.beside(remainder, adjustment.statistics))
        self._rises, self._tilt = near.rises[seen], _TRUSTED * adjustment.boundary_tilt
        from_prior = near.point * near.space.has_prior + _TRUSTED * adjustment.tilt
        self._misfit = misfit + summed(near.space.comm, near.jacobian @ from_prior)[seen]
        """Of the linearised model at the priors' mean."""

    @cached_property
    def left_out(self) -> tuple[Array, Array]:
        """For the first surveys."""
        return left_out(self._readings, self._survey, self._absorbed)

    def add_suspect(self, result: Result) -> None:
        wells, (means, deviations) = self._wells, self.left_out
        surprises = np.nan_to_num(np.abs(self._readings - means) / deviations)
        survey, well = np.unravel_index(np.argmax(surprises), surprises.shape)
        if surprises[survey, well] >= _SUSPECT:
            where = {"well": wells.names[well], "survey": wells.surveys[survey], "place": Path(wells.places[well]).name}
            reading = wells.readings[survey, well] / wells.scales[well]
            result.note("field.suspect", **where, reading=reading, surprise=surprises.max())

    def doubts(self) -> list[Note]:
        """Rao's score test of a shift of each fixed boundary, with the unknowns free to adjust."""
        if not self._boundaries:
            return []
        weights = solved(self._total, self._rises)
        information = np.sum(self._rises * weights, axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            surprises = np.nan_to_num((self._misfit @ weights - self._tilt) / np.sqrt(information))
        surprises[np.abs(self._rises).max(axis=0) < 1e-9] = 0.0  # drawdowns may not feel a boundary's value at all
        worst = int(np.abs(surprises).argmax())
        if abs(surprises[worst]) < -ndtri(_FALSE_ALARMS / 2 / len(surprises)):
            return []
        shift = surprises[worst] / np.sqrt(information[worst])
        return [
            Note("field.boundary", {"name": self._boundaries[worst], "shift": shift, "surprise": abs(surprises[worst])})
        ]

    @property
    def _readings(self) -> Array:
        readings = np.full_like(self._wells.readings[:_SURVEYS], np.nan)
        readings[:, self._seen] = self._wells.readings[:_SURVEYS, self._seen]
        return readings
