"""Play-in on records that ANDES made, from a DYR file that is 30% wrong in H, the exciter's gain and the droop.

./run pip install --target peers andes==2.0.0
PYTHONPATH=peers ./run python bench/plant_play_in.py [--seeds 2] [--wrong] [--noise 1] [--set KEY=VALUE] [--keep DIR]

Each of the four machines of Kundur's system is fitted by a whole `parinv invert`, to 30 s after a loss of load and 15 s
after a line trip, at 30 samples a second with a PMU's usual noise. The directions of the 30% are drawn at random. With
--wrong, the file's other values are wrong too, each by a draw from its tolerance.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from grid_cases import CASES

from parinv.grid.plant.builder import Plant
from parinv.grid.plant.model import PlantModel
from parinv.grid.plant.settings import PlantFit
from parinv.grid.plant.unknowns import PlantUnknowns
from parinv.uncertainty.posterior import NINETY_PERCENT

RAW, DYR = CASES["kundur"]
MVA, ASKED, SECONDS, AT = 900.0, ("H", "KA", "R"), {"load": 30, "line": 15}, 1.013
NOISE = {"vm": 1e-4, "va": 0.01, "p": 5e-4 * MVA, "q": 5e-4 * MVA}
JOB = """
model = { kind = "plant", dyr = "plant.dyr", bus = %d, mva = 900 }
parameters = { H = {}, KA = {}, R = {} }
events = [{ file = "load.csv" }, { file = "line.csv" }]
"""


def andes_records(event):
    """For each machine's bus."""
    import andes

    andes.config_logger(stream_level=50, file=False)
    system = andes.load(str(RAW), addfile=str(DYR), setup=False, no_output=True, default_config=True)
    system.Toggle.u.v[:] = [0] * system.Toggle.n
    if event == "load":
        system.PQ.p0.v[0] -= 1.5
        load = {"idx": "lost", "bus": system.PQ.bus.v[0], "Vn": system.PQ.Vn.v[0], "p0": 1.5, "q0": 0.0}
        system.add("Toggle", {"model": "PQ", "dev": system.add("PQ", load), "t": AT})
    else:
        system.add("Toggle", {"model": "Line", "dev": "Line_8", "t": AT})
    system.setup()
    system.PFlow.run()
    system.TDS.config.tf, system.TDS.config.tstep, system.TDS.config.no_tqdm = SECONDS[event], 1 / 120, 1
    system.TDS.init()
    # ANDES does not divide the mechanical power by the speed. To first order, that is a damping as large as the power.
    machines = system.GENROU
    machines.D.v[:] += machines.tm.v
    assert system.TDS.run()
    series, times, found = system.dae.ts, np.arange(30 * SECONDS[event] + 1) / 30, {}
    for row, bus in enumerate(machines.bus.v):
        variables = {"vm": (machines.v, 1), "va": (machines.a, 180 / np.pi)}
        variables |= {"p": (machines.Pe, system.config.mva), "q": (machines.Qe, system.config.mva)}
        columns = {k: unit * np.interp(times, series.t, series.y[:, v.a[row]]) for k, (v, unit) in variables.items()}
        found[int(bus)] = pd.DataFrame({"time": times} | columns)
    return found


def write_job(folder, bus, records, rng, all_wrong, noise=1.0):
    """Returns the true values."""
    plant = Plant(DYR, bus=bus, mva=MVA)
    machine = plant.machine
    factors = {name: rng.choice([0.7, 1.3]) for name in ASKED}
    for event, tables in records.items():
        noisy = tables[bus].assign(**{k: rng.normal(tables[bus][k], noise * std) for k, std in NOISE.items()})
        noisy.assign(va=(noisy["va"] + 180) % 360 - 180).to_csv(folder / f"{event}.csv", index=False)
    if all_wrong:
        guesses = PlantUnknowns.of(PlantFit(), PlantModel(machine, plant.settings)).guesses
        factors = {name: guess.factor ** rng.normal() for name, guess in guesses.items()} | factors
    values = {machine.device_with(k).field(k): machine.values[k] * factor for k, factor in factors.items()}
    (folder / "plant.dyr").write_text(plant.dynamics.rewritten(values))
    (folder / "job.toml").write_text(JOB % bus)
    return np.array([machine.values[name] for name in ASKED])


def inverted(folder, settings):
    """The summary, and the CPU seconds of the whole command, its report and any compiler included."""
    command = [sys.executable, "-m", "parinv", "invert", folder / "job.toml", "--out", folder / "fit", "--overwrite"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, *(f"--set={each}" for each in settings)], capture_output=True, check=False)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return json.loads((folder / "fit/summary.json").read_text()), seconds


def main(folder, arguments):
    records, errors, ratios = {event: andes_records(event) for event in SECONDS}, [], []
    for bus in records["load"]:
        for seed in range(1, arguments.seeds + 1):
            (own := folder / f"bus{bus}-seed{seed}").mkdir(parents=True, exist_ok=True)
            truth = write_job(own, bus, records, np.random.default_rng([bus, seed]), arguments.wrong, arguments.noise)
            summary, seconds = inverted(own, arguments.settings)
            values, stds = (np.array([summary[key][k] for k in ASKED]) for key in ("parameters", "standard_errors"))
            errors.append(values / truth - 1)
            ratios.append((values - truth) / stds)
            told = (f"{k} {e:+.2%} ± {s:.2%}" for k, e, s in zip(ASKED, errors[-1], stds / truth, strict=True))
            print(f"bus {bus}, seed {seed}: {', '.join(told)}; {summary['status']} in {seconds:.1f} CPU s", flush=True)
    for name, error in zip(ASKED, np.transpose(errors), strict=True):
        print(f"{name}: worst error {np.abs(error).max():.2%}, RMS {np.sqrt(np.mean(error**2)):.2%}")
    print(f"{np.mean(np.abs(ratios) < NINETY_PERCENT):.0%} of {np.size(ratios)} errors are within the 90% interval")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--wrong", action="store_true")
    parser.add_argument("--noise", type=float, default=1.0, help="a factor on the usual noise")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--keep", type=Path, help="a folder for the jobs and their results")
    with tempfile.TemporaryDirectory() as temporary:
        main((given := parser.parse_args()).keep or Path(temporary), given)
