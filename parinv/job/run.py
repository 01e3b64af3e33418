"""What a study is lent while it runs."""

from dataclasses import dataclass, field
from pathlib import Path

from parinv.job.folder import Folder
from parinv.job.progress import Progress
from parinv.job.schema import Job
from parinv.optimiser import Fit, Function, Variables, minimise
from parinv.parallel import Layout
from parinv.randomness import Stream
from parinv.timing import Timings


@dataclass
class Run:
    job: Job
    job_file: Path
    layout: Layout
    progress: Progress
    out: Path
    folder: Folder | None
    """On the first rank."""
    timings: Timings = field(default_factory=Timings)

    def stream(self, purpose: str) -> Stream:
        return Stream(self.job.seed).child(purpose)

    def destination(self, name: str) -> Path:
        assert self.folder, "only the first rank writes"
        return self.folder.destination(name)

    def minimise(self, function: Function, variables: Variables, stage: str = "fit", looseness: float = 1.0) -> Fit:
        """Minimise with the job's optimiser settings. All ranks call it; `stage` tells a study's fits apart."""

        def monitor(fit: Fit) -> bool:
            self.progress.update(
                f"{stage}: iteration {fit.iterations}, objective {fit.objectives[-1]:.8g}, "
                f"gradient {fit.gradient_norms[-1]:.2e}"
            )
            return False

        settings = self.job.optimiser
        with self.progress.task(stage):
            return minimise(
                function,
                variables,
                tolerance=settings.tolerance * looseness,
                max_iterations=settings.max_iterations,
                options=settings.petsc,
                monitor=monitor,
            )
