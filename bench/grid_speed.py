"""The cost of a grid's paths on one core: against ANDES, of their gradient, and as the grid grows.

./run pip install --target peers andes==2.0.0
PYTHONPATH=peers ./run python bench/grid_speed.py [andes] [gradient] [size]

A path lasts 10 s, with trapezoidal steps of 1/30 s. parinv's loads all fluctuate, so that no step is at rest.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from grid_cases import CASES, grid_study, machines_in, synthetic
from harness import median_seconds

from parinv.series.examination import first_ensemble

STEP, SECONDS, PATHS = 1 / 30, 10, 64
TRIPS = {"kundur": (8, 9), "ieee39": (3, 4)}


def paths_of(files, *settings):
    """A function that runs so many paths, with or without the gradient in every inertia."""
    timing = [f"model.dt={STEP}", "observations.cut=false", f"observations.duration={SECONDS}"]
    study = grid_study(files, "parameters.H={}", "parameters.load_noise=0.01", *timing, *settings)
    ensemble = first_ensemble(setup := study.formulation.simulators[0].setup)

    def run(count=PATHS, gradient=False):
        simulation = replace(ensemble, derivatives="adjoint" if gradient else "none").at(setup.box.start)
        outputs = simulation.forward(range(count))
        if gradient:
            simulation.pull_back(range(count), np.ones_like(outputs))
        return outputs

    return run


def andes_seconds(files, trip):
    """Of the integration alone, after loading, the power flow and initialisation."""
    import andes

    andes.config_logger(stream_level=50, file=False)
    system = andes.load(str(files[0]), addfile=str(files[1]), setup=False, no_output=True, default_config=True)
    system.Toggle.u.v[:] = [0] * system.Toggle.n
    ends = zip(system.Line.idx.v, system.Line.bus1.v, system.Line.bus2.v, strict=True)
    system.add(
        "Toggle", {"model": "Line", "dev": next(line for line, *buses in ends if tuple(buses) == trip), "t": 1.0}
    )
    system.setup()
    system.PFlow.run()
    system.TDS.config.tf, system.TDS.config.tstep, system.TDS.config.no_tqdm = SECONDS, STEP, 1
    system.TDS.init()
    started = time.perf_counter()
    assert system.TDS.run()
    return time.perf_counter() - started, np.array(system.dae.ts.x[-1, system.GENROU.delta.a])


def against_andes():
    for name, trip in TRIPS.items():
        event = f"events=[{{trip={list(trip)}, circuit=1, at=1.0}}]"
        run = paths_of(CASES[name], event)
        rounds = []  # in turns, to meet the same load
        for _ in range(7):
            peer, angles = andes_seconds(CASES[name], trip)
            rounds.append([peer, *median_seconds(run), *median_seconds(lambda run=run: run(1))])
        peer, many, one = np.median(rounds, axis=0)
        rotors = [f"delta_{machine.label}" for machine in machines_in(CASES[name])]
        ours = paths_of(CASES[name], event, "parameters.load_noise=0", f"observations.quantities={rotors}")(1)[0, -1]
        theirs = np.degrees(angles)
        print(
            f"{name}: ANDES {peer:.2f} s; parinv {1e3 * many / PATHS:.2f} ms a path among {PATHS} "
            f"(1/{peer * PATHS / many:.0f}), {1e3 * one:.1f} ms alone (1/{peer / one:.0f}); with steady loads the "
            f"rotors' final angles to the first differ by {np.abs(ours - ours[0] - theirs + theirs[0]).max():.2g}°"
        )


def gradient():
    for name in TRIPS:
        run = paths_of(CASES[name])
        forward, both = median_seconds(run, lambda run=run: run(gradient=True))
        print(f"{name}: the paths with their gradient in every H cost {both / forward:.2f} forward runs")


def size():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PARINV_CACHE"] = folder
        for lines_each, buses in [(1.25, 200), (1.25, 100), (1.25, 400), (1.25, 800), (1.6, 100), (1.6, 400)]:
            started = time.perf_counter()
            run = paths_of(synthetic(buses, Path(folder), lines_each))
            ready, [seconds] = time.perf_counter() - started, median_seconds(lambda run=run: run(8), repeats=3)
            print(
                f"{buses} buses, {buses // 4} machines, {lines_each} lines a bus: read, solved and compiled in "
                f"{ready:.1f} s; {1e3 * seconds / 8:.2f} ms a path, {1e6 * seconds / 8 / buses:.1f} µs for each bus"
            )


if __name__ == "__main__":
    parts = {"size": size, "andes": against_andes, "gradient": gradient}
    for part in sys.argv[1:] or parts:
        parts[part]()
