"""The verification of a fit to time series, on the features that were scored."""

from dataclasses import replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import on_root
from parinv.job.equations import pictures
from parinv.job.equations.room import members_with_room
from parinv.job.equations.scoring import Chain
from parinv.job.equations.setup import Setup
from parinv.scores.features import Composed
from parinv.scores.noise import SensorNoise
from parinv.storage.results import Result
from parinv.uncertainty.verification import MEMBERS, add_verification, every_score

_MOST_ROWS = 2000


class Verifier:
    """On the held-out file, else on fresh records of the truth, else on the fitted ones."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._held_out = setup, None
        job, section = setup.job, setup.job.observations
        if section.held_out:
            like_fitted = section.model_copy(update={"file": section.held_out, "quantities": list(setup.quantities)})
            problem = replace(setup.problem, records=setup.problem.held_out)
            held = Setup(problem, job.model_copy(update={"observations": like_fitted}), setup.run)
            held.given = on_root(setup.run.layout.world, lambda: held.given.like(setup.given))
            held.batches(held.given)  # refuses a bad file before the fit
            self._held_out = held

    def add_to(self, result: Result, chain: Chain, parameters: Array, halvings: int) -> None:
        """Batches with other known inputs than the first would need ensembles of their own, and are left out."""
        setup, run, mapped = self._setup.halved(halvings), self._setup.run, Composed(chain.scored.features)
        batches, against = chain.batches, "the fitted records (none are held out)"
        if self._held_out:
            batches, against = self._held_out.halved(halvings).batches(self._held_out.given), "the held-out records"
        elif not setup.has_data:
            batches, against = setup.batches(setup.made_records("held-out truth")), "fresh records of the truth"
        against += ", in their first experiment" * (len(batches.experiments) > 1)
        batches = replace(batches, experiments=batches.experiments[:1])
        [ensemble] = setup.ensembles(batches, run.stream("fresh forcing"), parameters)

        def add() -> None:
            noise = SensorNoise(setup.noise_at(parameters), run.stream("fresh noise"))
            paths = pictures.members(ensemble, parameters, MEMBERS, noise)
            if len(paths) == 1 and setup.noise.any():
                count = min(members_with_room(paths.size), MEMBERS // 4)
                paths = noise(range(count), np.repeat(paths, count, axis=0))
            observed = batches.observed[batches.experiments[0].batches]
            members, rows = mapped(paths)[0], mapped(observed)[0]
            if np.isnan(rows).all():
                return
            positions = np.repeat(np.arange(members.shape[1]), members[0, 0].size)
            some, data = (_evenly(block.reshape(len(block), -1)) for block in (members, rows))
            scores = every_score(run.job.score, some, some, data, 0.0, positions) if np.isfinite(data).any() else {}
            # The windows of one path are not independent, so a whole path is one member.
            whole = members.reshape(len(paths), -1), rows.reshape(len(observed), -1)
            add_verification(result, run, against, *whole, scores)

        on_root(run.layout.world, add)


def _evenly(rows: Array) -> Array:
    return rows[:: -(-len(rows) // _MOST_ROWS)]
