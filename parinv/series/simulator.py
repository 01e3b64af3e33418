"""A dynamic model, ready to make records and to be compared with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.inference.unknowns import Scalar
from parinv.problem.refinement import is_one_score
from parinv.series.comparison import SeriesComparison, Treatment
from parinv.series.made import add_made, made_records, steps_for_records, true_paths
from parinv.series.setup import Setup
from parinv.storage.results import Result


@dataclass(frozen=True)
class SeriesSimulator:
    setup: Setup
    treatment: Treatment = field(default_factory=Treatment)

    def __post_init__(self) -> None:
        term, problem = self.setup.term, self.setup.problem
        if not self.setup.model.processes and term.scenarios != 1:
            term.refuse("without a random forcing, since there is only one path", "scenarios")
        if self.setup.scenarios < 1:
            raise InputError("Term(scenarios=...) must be at least 1")
        if not (term.score.is_log_density or term.score.weight or is_one_score(problem)):
            raise InputError(
                f"the {term.score.kind} score is no log-density: beside a prior or another term it needs score.weight"
            )
        can_scan = (each.std or each.factor or np.isfinite(each.limits).all() for each in problem.scalars.values())
        if problem.scan and not all(can_scan):
            raise InputError("scan has no effect unless every free parameter has two finite bounds; remove it")

    @property
    def names(self) -> Sequence[str]:
        return self.setup.names

    @property
    def guesses(self) -> Mapping[str, Scalar]:
        return self.setup.guesses

    def accepted(self, data: Any) -> Records:
        return self.setup.accepted(data)

    def has_readings(self, data: Records) -> bool:
        return self.setup.has_readings(data)

    def made(self, fresh: bool = False) -> Records:
        self.setup.reserve_members()
        return made_records(self.setup, "held-out truth" if fresh else "truth")

    def simulate(self, result: Result) -> None:
        setup, steps = steps_for_records(self.setup, true_paths, len(self.setup.repeated().labels))
        add_made(result, setup, made_records(setup), steps, [setup.batches(setup.given, whole=True).timeline])

    def examine(self, result: Result) -> None:
        self.treatment.examine(result, self.setup)

    def compared(self, data: Records) -> SeriesComparison:
        self.setup.reserve_members()
        return SeriesComparison(self.setup, data, self.treatment)
