"""Strong and weak scaling of both problems on 1, 2, 4, ... of the ranks given, and a projection to 4,096.

./run mpiexec -n 2 python bench/scaling.py [--out DIR]
"""

import argparse
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import AQUIFER, JOBS, median_seconds
from matplotlib import rc_context
from mpi4py import MPI
from scipy.optimize import nnls

from parinv.base.parallel import Layout
from parinv.inference.run import Run
from parinv.job.load import load_job
from parinv.job.study import Study
from parinv.report.style import STYLE, new_figure

PROJECTED = 2 ** np.arange(13)
REPEATS, TIMED = 7, 2
"""Turns, and evaluations in each. The first wakes ranks that were idle, and is not in the total time."""


@dataclass
class Problem:
    job: Path
    scenarios: int


PROBLEMS = {"aquifer": Problem(AQUIFER, 1024), "three-bus": Problem(JOBS / "inertia.toml", 8000)}


class Metered(MPI.Intracomm):
    """Counts the array reductions between groups, and their bytes, by phase."""

    def Allreduce(self, send, receive, *rest, **options):
        self.bytes[self.timings.current] += receive.nbytes
        self.calls += 1
        super().Allreduce(send, receive, *rest, **options)


def evaluation(problem, scenarios, comm):
    """A function that evaluates the objective and its gradient on `comm`, and the meter on it."""
    kind, job = load_job(problem.job, [f"scenarios={scenarios}"])
    across = Metered(comm)
    run = Run(job.seed, Layout(comm, across, MPI.COMM_SELF))
    across.timings, across.bytes, across.calls, across.shares = run.timings, Counter(), 0, scenarios
    study = Study(kind.problem(job, comm), run)
    objective = study.objective()
    point = objective.space.box.start
    if kind.has_mesh:
        model = study.formulation.simulators[0].model
        point = 0.3 * study.prior.white_noise(run.stream.child("benchmark"))
        across.shares = min(model.modes, len(model.sensors), scenarios)
    objective(point)
    run.timings.seconds.clear()
    across.bytes, across.calls = Counter(), 0
    return lambda: objective(point), across


def wait_asleep(world):
    """Idle ranks must not spin, or they would slow the ones being timed."""
    everyone = world.Ibarrier()
    while not everyone.Test():
        time.sleep(0.002)


def measure(name, problem, world):
    """The runs take turns, so that all meet the same load."""
    counts = sorted({*(count for count in PROJECTED.tolist() if count < world.size), world.size})
    runs = {}
    for ranks in counts:
        comm = world.Split(0 if world.rank < ranks else MPI.UNDEFINED)
        for scenarios in {problem.scenarios, problem.scenarios * ranks}:
            runs[ranks, scenarios] = comm and (comm, *evaluation(problem, scenarios, comm), [])
            wait_asleep(world)
    # Every rank does the whole of the one-rank run at once: what it loses is the machine's doing, not the program's.
    copies = (world, *evaluation(problem, problem.scenarios, MPI.COMM_SELF), [])
    for _ in range(REPEATS):
        for run in [*runs.values(), copies]:
            if run:
                comm, work, _, taken = run
                taken += median_seconds(work, repeats=TIMED - 1, world=comm)
            wait_asleep(world)
    if world.rank == 0:
        ceiling = world.size * np.median(runs[1, problem.scenarios][-1]) / np.median(copies[-1])
        print(f"{name}: {world.size} independent copies do {ceiling:.2f} times the work of one in the same time")
    for (ranks, scenarios), (_, _, meter, taken) in runs.items() if world.rank == 0 else ():
        row = {"problem": name, "ranks": ranks, "scenarios": scenarios, "shares": meter.shares}
        yield row | {
            "phase": "all",
            "seconds": np.median(taken),
            "bytes": meter.bytes.total() / (REPEATS * TIMED),
            "calls": meter.calls / (REPEATS * TIMED),
        }
        for phase, seconds in meter.timings.seconds.items():
            yield row | {
                "phase": phase,
                "seconds": seconds / (REPEATS * TIMED),
                "bytes": meter.bytes[phase] / (REPEATS * TIMED),
            }


def network(world):
    """Seconds for one stage of a reduction, and for each byte in it."""
    small, large = np.zeros(1), np.zeros(2**17)
    works = [lambda buffer=buffer: world.Allreduce(MPI.IN_PLACE, buffer) for buffer in (small, large)]
    latency, transfer = median_seconds(*works, repeats=30, world=world)
    return latency / max(np.log2(world.size), 1), transfer / large.nbytes


def project(strong, latency, byte_seconds):
    """Each phase is fitted as a + b / ranks. Work is divided down to one solve or scenario; reductions are trees."""
    whole, terms = strong[strong["phase"] == "all"].iloc[-1], {}
    for phase, rows in strong[strong["phase"] != "all"].groupby("phase"):
        (serial, divided), _ = nnls(np.column_stack([np.ones(len(rows)), 1 / rows["ranks"]]), rows["seconds"])
        terms[phase] = serial + divided / np.minimum(PROJECTED, whole["shares"])
    terms["communication"] = np.log2(PROJECTED) * (whole["calls"] * latency + whole["bytes"] * byte_seconds)
    return pd.DataFrame(terms, PROJECTED)


def report(table, link, out):
    figure, grid = new_figure("Scaling", len(PROBLEMS), 3, (4.0, 3.2))
    for (name, problem), (phases, weak_axes, projected_axes) in zip(PROBLEMS.items(), grid, strict=True):
        own = table[table["problem"] == name]
        strong, weak = (
            own[own["scenarios"] == problem.scenarios],
            own[own["scenarios"] == problem.scenarios * own["ranks"]],
        )
        by_phase = strong.pivot(index="ranks", columns="phase", values="seconds")
        weak_seconds = weak[weak["phase"] == "all"].set_index("ranks")["seconds"]
        print(f"\n{name}, {problem.scenarios} scenarios: seconds, then bytes reduced, by ranks and phase")
        print(
            by_phase.round(4).to_string(),
            strong.pivot(index="ranks", columns="phase", values="bytes").round().to_string(),
            sep="\n",
        )
        print("speed-up:", (by_phase["all"].iloc[0] / by_phase["all"]).round(2).to_dict())
        print("weak efficiency:", (weak_seconds.iloc[0] / weak_seconds).round(2).to_dict())
        by_phase.drop(columns="all").plot.bar(ax=phases, stacked=True, rot=0, ylabel="seconds", title=f"{name}: strong")
        phases.legend(fontsize="x-small")
        weak_seconds.plot.bar(
            ax=weak_axes, rot=0, ylabel="seconds", title=f"{name}: weak, {problem.scenarios} scenarios a rank"
        )
        if len(by_phase) > 1:
            terms = project(strong, *link)
            total, largest = terms.sum(axis=1), terms.iloc[-1].nlargest(3)
            print(
                f"PROJECTION to 4096 ranks: {total.iloc[-1]:.3g} s, speed-up {total.iloc[0] / total.iloc[-1]:.0f};",
                end=" ",
            )
            print("limited by", ", ".join(f"{phase} ({seconds:.2g} s)" for phase, seconds in largest.items()))
            projected_axes.loglog(total, "--", label="projection, not measured")
            projected_axes.loglog(by_phase["all"], "o", label="measured")
            projected_axes.set(xlabel="ranks", ylabel="seconds", title=f"{name}: projection")
            projected_axes.legend()
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / "scaling.csv", index=False)
    figure.savefig(out / "scaling.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/scaling"))
    out, world = parser.parse_args().out, MPI.COMM_WORLD
    rows = [row for name, problem in PROBLEMS.items() for row in measure(name, problem, world)]
    link = network(world)
    if world.rank == 0:
        with rc_context(STYLE | {"text.parse_math": True}):
            report(pd.DataFrame(rows), link, out)
