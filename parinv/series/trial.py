"""Fresh members of the fitted model beside some batches of one experiment."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array, Feature
from parinv.base.errors import SolveError
from parinv.base.randomness import Stream
from parinv.dynamics import Ensemble
from parinv.series.folds import Folds
from parinv.series.pictures import member_count, members
from parinv.series.predictive import Predictive
from parinv.uncertainty.diagnostics import SharedError
from parinv.uncertainty.verification import MEMBERS, ScoredRows, Trial

_MOST_ROWS = 2000


@dataclass(frozen=True)
class Rehearsal:
    """It does not communicate."""

    predictive: Predictive
    ensemble: Ensemble
    mapped: Feature
    stream: Stream
    """Of the noise."""

    def trial(self, against: str, observed: Array, folds: Folds | None) -> Trial | None:
        """With `folds`, the `observed` batches were fitted."""
        rows = self._scored(observed)
        if np.isnan(rows).all():
            return None
        paths, errors = self._members()
        if folds:
            kept = ~np.isnan(rows).all(axis=(1, 2))
            rows[kept] = folds.as_if_unseen(rows[kept], self._moments_after)
        made, shape = self._scored(paths), self.mapped(paths[:1])[0].shape
        shared = None
        if errors is not None and not folds:
            shared = SharedError((made - self._scored(paths - errors)).reshape(len(paths), -1))
        positions = np.repeat(np.arange(shape[1]), shape[2])
        windows = (each.reshape(-1, each.shape[2]) for each in (made, rows))
        some, data = (each[:: -(-len(each) // _MOST_ROWS)] for each in windows)
        scored = ScoredRows(some, some, data, 0.0, positions) if np.isfinite(data).any() else None
        # The windows of one path are not independent, so a whole path is one member.
        return Trial(against, made.reshape(len(paths), -1), rows.reshape(len(observed), -1), scored, shared)

    def _scored(self, paths: Array) -> Array:
        """As (path, row, output)."""
        values = self.mapped(paths)[0]
        return values.reshape(len(paths), -1, values[0].size).copy()

    def _members(self) -> tuple[Array, Array | None]:
        """And for a model with one path, the part of each that all batches would share."""
        predictive, ensemble = self.predictive, self.ensemble
        if ensemble.draws.processes:
            return predictive.members(ensemble, MEMBERS, self.stream), None
        paths = members(ensemble, predictive.estimate, 1)
        if not predictive.setup.noise.any():
            return paths, None
        count = member_count(ensemble, MEMBERS // 4)
        errors, noise = predictive.errors_and_noise(ensemble, paths[0], count, self.stream)
        return paths + errors + noise, errors if errors.any() else None

    def _moments_after(self, step: Array) -> tuple[Array, Array]:
        """Always from the same draws, so that only the step tells."""
        predictive, ensemble, box = self.predictive, self.ensemble, self.predictive.setup.box
        estimate = predictive.estimate
        # A Newton step may overshoot a size or a length, which cannot pass 0.
        moved = (estimate + step).clip(np.where(box.low >= 0, np.maximum(box.low, estimate / 2), box.low), box.high)
        count, paths = member_count(ensemble, MEMBERS // 4), None
        if ensemble.draws.processes:
            with suppress(SolveError):
                paths = members(ensemble, moved, count)
        if paths is None:
            paths = members(ensemble, estimate, count)
        if not ensemble.draws.processes:
            paths = paths + predictive.change(ensemble, paths[0], step)
        noise = predictive.setup.noise_at(moved) * self.stream.normal(range(count), *paths.shape[1:])
        return self._scored(paths).mean(axis=0), self._scored(paths + noise).std(axis=0)
