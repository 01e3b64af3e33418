"""Records beside a model with a random forcing."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Space, Values
from parinv.pde.transient.band_rules import EnsembleRule
from parinv.pde.transient.comparison import RecordComparison
from parinv.pde.transient.outlook import RecordOutlook, from_other_wells
from parinv.pde.transient.periodograms import Periodograms
from parinv.storage.results import Result
from parinv.uncertainty.laplace import sketched
from parinv.uncertainty.posterior import Posterior

_PROBES_PER_RANK = 3
"""For each direction that `max_rank` allows."""
_WEAKEST = 0.02


class BandComparison(RecordComparison[Periodograms]):
    """So many readings tell the statistics of the spectra so well that they are fitted like any other unknown."""

    _how = ", each predicted from the other wells"

    def renewed(self, values: Values, stage: str) -> Self:
        if not (self.score.is_gap.any() or self.score.is_off_time):
            return self
        stream, world = self.simulator.stream.child("gaps"), self._run.layout.world
        gaps = self._run.remember(stage, lambda: world.bcast(self.score.gaps_at(values, stream)))
        return copy(self)._take(self.score.with_gaps(gaps))

    def by_rule(self, values: Values) -> Self:
        simulator, score, other = self.simulator, copy(self.score), copy(self)
        if simulator.term.score.is_log_density:
            return self
        matrices, points, stream = (
            score.spectra.at(values),
            score.recorder.loggers.wells.points,
            simulator.stream.child("forcing"),
        )
        score.rules = [
            EnsembleRule(
                simulator.term.score,
                window.among(matrices),
                own,
                score.bands.counts,
                points[window.wells],
                simulator.scenarios,
                stream.child(str(number)),
            )
            for number, (window, own) in enumerate(zip(score.windows, score.completed(values), strict=True))
        ]
        other.efficiency = float(np.mean([each.efficiency for each in score.rules]))
        return other._take(score)

    def curvature(self, space: Space, point: Array) -> Array:
        """By its products with random probes, so that no more than one band's rows are held at a time."""
        layout, comm, stream = self._run.layout, space.comm, self._run.stream.child("probes of the curvature")
        count = min(_PROBES_PER_RANK * self.simulator.problem.uncertainty.max_rank, comm.allreduce(len(point)))
        probes = np.array([space.white_noise(stream, number) for number in range(count)])
        steps = {name: space.push_forward(point, probes, name) for name in self.names}
        products = {name: 0 * each for name, each in steps.items()}
        for rows in self.score.information(space.values(point), slice(layout.across.rank, None, layout.groups)):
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

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Loggers | None) -> None:
        """With each well's spectra, as densities in cycles for each unit of time."""
        score, bands, interval = self.score, self.score.bands, self.score.lattice.interval
        powers = {"observed": score.powers(values), "fitted": np.einsum("bii->bi", score.spectra.at(values)).real}
        result.arrays |= {f"spectra/{name}": 2 * interval * each[bands.middles > 0] for name, each in powers.items()}
        is_unscored = np.isnan(powers["observed"][0])
        result.note("records.sparse", wells=np.compress(is_unscored, score.recorder.loggers.wells.names).tolist())
        result.arrays["spectra/frequencies"] = bands.middles[bands.middles > 0] / interval
        result.arrays["spectra/names"] = score.recorder.loggers.wells.names
        super().predict(result, values, posterior, held_out)

    def _outlook(
        self, data: Loggers, values: Values, posterior: Posterior | None, is_alone: bool = False
    ) -> RecordOutlook:
        simulator, score, fitted = self.simulator, self.score, self.score.recorder.loggers
        sources, columns = len(fitted.wells.points), np.arange(len(data.wells.points))
        if is_alone:
            score, sources = simulator.periodograms_of(data), len(columns)
        elif (is_further := ~np.isin(data.wells.names, fitted.wells.names) | (data is not self._given)).any():
            score = simulator.periodograms_of(
                replace(fitted, wells=fitted.wells.joined(data.of_wells(is_further).wells))
            )
            columns = np.argsort(np.argsort(is_further, kind="stable")) + sources - np.sum(~is_further)
        recorder = (
            score.recorder if data is score.recorder.loggers else simulator.recorder(data, simulator.forms.forcing)
        )
        stream = simulator.stream.child("verification")
        return from_other_wells(
            score, sources, data, recorder.means(values), columns, simulator.nuisances(data), values, stream
        )

    def _sizes(self) -> dict[str, int | str]:
        return super()._sizes() | {"bands": len(self.score.bands.counts), "windows": len(self.score.windows)}
