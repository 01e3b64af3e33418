"""Records beside a model with no random forcing."""

from typing import TYPE_CHECKING

from parinv.base.chain import Array
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Space, Values
from parinv.pde.transient.comparison import RecordComparison
from parinv.pde.transient.curves import Curves, LinearCurves
from parinv.pde.transient.outlook import LeftOut, RecordOutlook, of_curves
from parinv.problem.roles import Against
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator


class CurveComparison(RecordComparison[Curves]):
    def __init__(self, simulator: "RecordSimulator", loggers: Loggers, score: Curves) -> None:
        super().__init__(simulator, loggers, score)
        self.statistics = [*simulator.of_priors, *simulator.statistics.names]

    def linear(self, space: Space, point: Array) -> LinearCurves:
        return LinearCurves.at(self.score, space, point)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Loggers | None) -> None:
        self._left_out = LeftOut.of(self.score, values, posterior) if posterior else None
        self._scatter = self.score.scatter(values)
        if self._left_out and held_out:
            result.note("records.widened", title=self._left_out.title, factor=self._left_out.widening)
        super().predict(result, values, posterior, held_out)

    def trial(self, values: Values, posterior: Posterior | None, data: Loggers, against: Against) -> Trial | None:
        if against == "fitted" and self._left_out:
            return self._left_out.trial(self.score, self.simulator.stream.child("verification"))
        return super().trial(values, posterior, data, against)

    def _outlook(
        self, data: Loggers, values: Values, posterior: Posterior | None, is_alone: bool = False
    ) -> RecordOutlook:
        curves = self.score if data is self.score.recorder.loggers else self.simulator.curves_of(data)
        widening = self._left_out.widening if self._left_out and data is not self._given else 1.0
        return of_curves(
            curves, values, posterior, widening, self._scatter, self.simulator.stream.child("verification")
        )

    def _sizes(self) -> dict[str, int | str]:
        return super()._sizes() | {"bins": len(self.score.counts)}
