"""What a fit is lent while it runs. Work that goes through `minimise` or `remember` survives a stop or a kill."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Function
from parinv.base.errors import Stopped
from parinv.base.notes import Note
from parinv.base.parallel import Layout, together
from parinv.base.progress import Progress
from parinv.base.randomness import Stream
from parinv.base.stopping import Stop
from parinv.base.timing import Timings
from parinv.inference.optimiser import Fit, Variables, minimise
from parinv.inference.restart import Naming, best_start
from parinv.inference.settings import Optimiser
from parinv.report.findings import worded
from parinv.storage.checkpoint import FORMER, ROUGH, Arrays, Checkpoint, Stage

T = TypeVar("T")


@dataclass
class Run:
    """All ranks call each method. A `stage` names one piece of the work, alike on every layout."""

    seed: int = 1
    layout: Layout = field(default_factory=Layout.serial)
    progress: Progress = field(default_factory=lambda: Progress(speaks=False))
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    stop: Stop = field(default_factory=Stop)
    memory: float | None = None
    """The bytes that each rank may use, if the user has said."""
    timings: Timings = field(default_factory=Timings)
    stopped_by: str = ""
    last_fit: Fit | None = None
    shared: dict[Hashable, Any] = field(default_factory=dict)
    """What several terms must have in common, such as a mesh."""

    @property
    def stream(self) -> Stream:
        return Stream(self.seed)

    def summary(self) -> dict[str, Any]:
        return {"layout": str(self.layout), "timings": self.timings.seconds}

    def say(self, name: str, /, **facts: Any) -> None:
        """A note that cannot wait for the result."""
        for sentence in worded([Note(name, facts)]):
            self.progress.tell(sentence)

    def should_stop(self) -> bool:
        self.stopped_by = self.stopped_by or max(self.layout.world.allgather(self.stop.requested()))
        return bool(self.stopped_by)

    def pause(self) -> None:
        """A place where the run may end, by `Stopped`. Long work calls it every few seconds."""
        if self.should_stop():
            raise Stopped

    def in_turns(self, count: int, work: Callable[[int], T]) -> list[T]:
        """The results for this group's share of `count` pieces, which it does by itself, with a pause before each."""
        own, results = self.layout.share(count), list[T]()
        for turn in range(-(-count // self.layout.groups)):
            self.pause()
            with together(self.layout.world):
                results += map(work, own[turn : turn + 1])
        return results

    def remember(self, stage: str, compute: Callable[[], Mapping[str, ArrayLike]]) -> Arrays:
        """What `compute` gives, which must be the same on all ranks; or what it gave before the run was resumed."""
        if earlier := self.checkpoint.get(stage):
            return earlier.arrays
        self.pause()
        return self.keep(stage, compute())

    def keep(self, stage: str, values: Mapping[str, ArrayLike]) -> Arrays:
        """Remember work that is done already, even if the run is to stop."""
        arrays = {name: np.asarray(each) for name, each in values.items()}
        self.checkpoint.put(stage, Stage(arrays))
        self.checkpoint.save(only_if_due=True)
        return arrays

    def remember_point(self, stage: str, compute: Callable[[], Array], is_divided: bool) -> Array:
        """Likewise for a vector of a space's variables. Those that are not divided over a mesh are too few to keep."""
        if is_divided and (earlier := self.checkpoint.get(stage)):
            return earlier.divided["vector"]
        self.pause()
        vector = compute()
        if is_divided:
            self.checkpoint.put(stage, Stage({}, {"vector": vector}))
            self.checkpoint.save(only_if_due=True)
        return vector

    def remember_fit(self, stage: str, compute: Callable[[], Fit], naming: Naming | None = None) -> Fit:
        """Likewise, for a short fit by another method than `minimise`."""
        self.last_fit = fit_of(self.remember(stage, lambda: _stage_of(compute(), False, naming).arrays))
        return self.last_fit

    def start_of(self, value: Callable[[Array], float], variables: Variables, naming: Naming | None = None) -> Array:
        """Where a fit is to start: at the best point in a checkpoint that other code wrote, if its `value` is lower."""
        if not (former := self.checkpoint.get(FORMER)):
            return variables.start
        return best_start(former, lambda point: self.layout.world.bcast(value(point)), variables, naming)

    def minimise(
        self,
        function: Function,
        variables: Variables,
        settings: Optimiser,
        stage: str = "fit",
        looseness: float = 1.0,
        naming: Naming | None = None,
    ) -> Fit:
        """If it is stopped, it returns its best point with that status."""
        stored = self.checkpoint.get(stage)
        earlier = fit_of(stored.arrays | stored.divided) if stored else None
        if earlier and (earlier.status in ("converged", "stalled") or earlier.iterations >= settings.max_iterations):
            earlier.status = "iteration limit" if earlier.status in ("running", "stopped") else earlier.status
            self.last_fit = earlier
            return earlier
        # A rough fit serves another, and may be of another objective: it neither takes nor leaves a best point.
        is_rough = looseness > 1
        if not (earlier or is_rough):
            variables = replace(variables, start=self.start_of(lambda point: function(point)[0], variables, naming))

        def keep(fit: Fit) -> None:
            kept = _stage_of(fit, variables.divided, naming)
            if is_rough:
                kept.arrays[ROUGH] = np.array(True)
            self.checkpoint.put(stage, kept)
            self.checkpoint.save(only_if_due=True)

        def monitor(fit: Fit) -> bool:
            self.progress.update(
                f"{stage}: iteration {fit.iterations}, objective {fit.objectives[-1]:.8g}, "
                f"gradient {fit.gradient_norms[-1]:.2e}"
            )
            keep(fit)
            return self.should_stop()

        with self.progress.task(stage, announce=False):
            self.last_fit = minimise(
                function,
                variables,
                tolerance=settings.tolerance * looseness,
                max_iterations=settings.max_iterations,
                options=settings.petsc,
                monitor=monitor,
                earlier=earlier,
                peers=self.layout.across,
            )
        keep(self.last_fit)
        return self.last_fit


def _stage_of(fit: Fit, divided: bool, naming: Naming | None) -> Stage:
    arrays = {name: np.array(value) for name, value in vars(fit).items()} | (naming.of(fit.point) if naming else {})
    return Stage(arrays, {"point": arrays.pop("point")} if divided else {})


def fit_of(arrays: Arrays) -> Fit:
    """From a stage that holds its `vars`, and perhaps more."""
    history = {each.name: arrays[each.name].tolist() for each in fields(Fit) if each.name != "point"}
    return Fit(arrays["point"].copy(), **history)
