"""What a fit would take on other ranks than those on which an evaluation was timed."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from parinv.base.memory import bytes_per_rank, machine_bytes, peak_bytes
from parinv.problem.formulation import Formulation
from parinv.problem.roles import OnMesh

_MESSAGES = 30 * 2 * 2e-6
"""Seconds of an evaluation, whenever the ranks double: thirty collectives, up and down a tree of 2 µs a step."""
_WORTH, _MOST_DOUBLINGS = 0.5, 16
"""Ranks are worth asking for while they are this efficient."""


class Allocation(NamedTuple):
    """Ranks that a fit may be given."""

    ranks: int
    groups: int | None = None
    memory: float | None = None
    """Bytes for each."""


@dataclass(frozen=True)
class Outlay:
    """Of an evaluation, on the slowest rank."""

    formulation: Formulation
    seconds: float
    divided: Mapping[int, float]
    """Those of them that the groups divide, by the number of pieces."""
    scoring: float
    """Those that the ranks of a mesh all repeat."""
    memory: float
    available: float
    """The bytes that a rank may use where every core has one."""

    @classmethod
    def of(cls, formulation: Formulation, evaluate: Callable[[], object]) -> Self:
        run, layout = formulation.run, formulation.run.layout
        layout.divided.clear()
        started, scoring = time.perf_counter(), run.timings.seconds["score"]
        evaluate()
        own = time.perf_counter() - started, dict(layout.divided), run.timings.seconds["score"] - scoring
        seconds, divided, scoring = max(layout.world.allgather(own), key=lambda each: sum(each[1].values()))
        memory = max(layout.world.allgather(peak_bytes())) + sum(e.further_bytes for e in formulation.comparisons)
        available = min(bytes_per_rank(layout.world), machine_bytes() / (os.cpu_count() or 1))
        return cls(formulation, seconds, divided, scoring, memory, available)

    def on(self, ranks: int, groups: int | None = None) -> dict[str, Any]:
        """By default in the layout that a run would choose."""
        now = self.formulation.run.layout
        meshes = [each for each in self.formulation.simulators if isinstance(each, OnMesh)]
        groups = groups or min((each.groups_on(ranks, self.available) for each in meshes), default=ranks)
        seconds, memory, mesh_ranks = self.seconds, self.memory, ranks // groups
        for pieces, taken in self.divided.items():
            seconds += taken * (math.ceil(pieces / groups) / math.ceil(pieces / now.groups) - 1)
        if meshes:
            before, after = (sum(each.seconds_on(groups, n) for each in meshes) for n in (now.within.size, mesh_ranks))
            seconds += max(seconds - self.scoring, 0.0) * (after / before - 1)
            memory = sum(each.bytes_on(groups, mesh_ranks) for each in meshes)
        seconds += _MESSAGES * math.log2(max(ranks / now.world.size, 1))
        return {"layout": f"{groups}×{mesh_ranks}", "seconds_per_evaluation": seconds, "bytes_per_rank": memory}

    def efficiency(self, ranks: int, groups: int | None = None) -> float:
        return self.on(1)["seconds_per_evaluation"] / (ranks * self.on(ranks, groups)["seconds_per_evaluation"])

    def worthwhile_ranks(self) -> int:
        return max(2**each for each in range(_MOST_DOUBLINGS + 1) if self.efficiency(2**each) >= _WORTH)
