"""The work whose scaling is measured. Its `size` is 1 as it is stated, and the work is in proportion to that."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import JOBS
from mpi4py import MPI

from parinv.base.parallel import Layout
from parinv.base.randomness import Stream
from parinv.inference.run import Run
from parinv.job.execute import study_of
from parinv.job.load import load_job
from parinv.job.study import Study
from parinv.scores import Energy

MEMORY = 4 * 2**30
"""That of an imagined rank."""


@dataclass(frozen=True)
class Workload:
    folder: Path
    size: float = 1.0

    is_whole_run = False
    ranks = (1,)
    weak_size = None
    """On one rank, if it has a weak scaling."""
    trial_size = 1.0
    """At which it takes seconds on two ranks."""

    def prepare(self):
        """Write its inputs. One rank calls it."""

    def groups(self, ranks):
        return ranks


class OfJob(Workload):
    def job(self):
        """Its file and settings."""
        raise NotImplementedError

    def evaluation(self, layout):
        kind, job = load_job(*self.job())
        run = Run(job.seed, layout)
        objective = Study(kind.problem(job, layout.within), run).objective()
        space, numbers = objective.space, iter(range(100))
        # Each is at another point, since some work is kept for the same one.
        return lambda: objective(space.box.start + 0.01 * space.white_noise(run.stream, next(numbers))), run.timings

    def _simulated(self, source):
        """The job that fits the records which that one makes. An imagined rank could not make them itself."""
        records, job = self.folder / f"{source.stem}.csv", self.folder / f"{source.stem}-fitted.toml"
        if not records.exists():
            study_of(source).simulate().tables["observations"].to_csv(records, index=False)
        return job, json.dumps(str(records.resolve()))


class OnAMesh(OfJob):
    def groups(self, ranks):
        kind, job = load_job(*self.job())
        [term] = kind.problem(job, MPI.COMM_SELF).terms
        return term.model.work(term).groups(ranks, MEMORY if ranks > 1 else math.inf)


class ThreeBuses(OfJob):
    title, ranks, weak_size, trial_size = "Three buses, a million scenarios", (64, 512, 4096), 0.002, 0.008

    def prepare(self):
        self._simulated(JOBS / "inertia.toml")

    def job(self):
        records = self._simulated(JOBS / "inertia.toml")[1]
        return JOBS / "inertia.toml", [f"scenarios={round(1e6 * self.size)}", f"observations.file={records}"]


class EnergyScore(Workload):
    title, ranks, weak_size, trial_size = "Energy score, 100,000 × 300", (64, 256, 1024), 0.001, 0.01

    def evaluation(self, layout: Layout):
        members, timings = Stream(1).normal(layout.share(round(1e5 * self.size**0.5)), 300), Run().timings
        score = Energy(np.zeros(300))

        def evaluate():
            with timings.phase("score"):
                score(members, layout.across)

        return evaluate, timings


class Loggers(OnAMesh):
    title, ranks, trial_size = "Loggers, 251,001 unknowns", (1, 256), 0.1

    def prepare(self):
        job, records = self._simulated(JOBS / "loggers.toml")
        model = (JOBS / "loggers.toml").read_text().partition("[observations]")[0]
        job.write_text(f"{model}[observations]\nfile = {records}\nnoise = 0.01\n")

    def job(self):
        cells = round(250 * self.size**0.5)
        return self._simulated(JOBS / "loggers.toml")[0], [f"model.mesh.cells=[{cells},{cells}]"]


class Aquifer(OnAMesh):
    title, ranks, trial_size, is_whole_run = "3-D aquifer, the whole fit", (1, 32), 0.08, True

    def job(self):
        cells = round(72 * self.size**0.5)
        return JOBS / "aquifer-3d.toml", [f"model.mesh.cells=[{cells},{cells},6]"]


class Wecc(OfJob):
    """It has one size."""

    title, ranks, is_whole_run = "WECC-240, the whole fit", (1, 32), True

    def prepare(self):
        from grid_cases import WHOLE, grid_of, pmu_buses

        (raw, dyr), source = (json.dumps(str(each)) for each in WHOLE["wecc240"]), self.folder / "wecc.toml"
        text = f'[model]\nkind = "grid"\nraw = {raw}\ndyr = {dyr}\nunmodelled = "load"\ndt = 0.017\n'
        text += '[parameters]\nH = {}\n[observations]\nquantities = ["vm", "va"]\n'
        source.write_text(f"{text}buses = {pmu_buses(grid_of('wecc240'), 30)}\n[truth]\n")
        job, records = self._simulated(source)
        job.write_text(f"{text}file = {records}\n")

    def job(self):
        return self._simulated(self.folder / "wecc.toml")[0], []


WORKLOADS = {"three-buses": ThreeBuses, "energy": EnergyScore, "loggers": Loggers, "aquifer-3d": Aquifer, "wecc": Wecc}
