"""Freyberg's aquifer from 13 heads and the river's gain, beside an ensemble smoother over MODFLOW 6.

    PATH=$PATH:FOLDER-OF-MF6 ./run python bench/freyberg.py DATA [--twins 40] [--refine 1]

DATA holds the model's mfsim.nam. MODFLOW makes all readings, from fields drawn by a dense Matérn covariance, and so by
nothing of parinv's. The smoother is ES-MDA with 100 members and 7 updates, and stands in for pestpp-ies.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import flopy
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import k1

from parinv.stored import Stored

STD, RANGE = 0.7, 3000.0
RECHARGE, FACTOR, SCATTER, LENGTH = 1.6e-9, 1.25, 3e-10, 2000.0
HEAD_NOISE, FLUX_NOISE, DROUGHT = 0.1, 0.002, 0.75
MEMBERS, UPDATES = 100, 7
WELLS = (
    np.array(
        [
            (3, 16),
            (3, 10),
            (4, 9),
            (10, 2),
            (14, 11),
            (16, 17),
            (22, 11),
            (23, 16),
            (25, 5),
            (27, 7),
            (30, 16),
            (34, 8),
            (35, 11),
        ]
    )
    - 1
)
JOB = f"""
[model]
kind = "darcy"
modflow = "mfsim.nam"

[forcing]
mean = {{ guess = {RECHARGE}, factor = {FACTOR} }}
std.known = {SCATTER}
length.known = {LENGTH}

[prior]
std.known = {STD}
range.known = {RANGE}

[observations]
file = "heads.csv"
noise.known = {HEAD_NOISE}
fluxes.riv.noise = {FLUX_NOISE}

[forecasts.drought]
scale.forcing = {{ mean = {DROUGHT}, std = {DROUGHT} }}
"""


class Freyberg:
    """With each cell cut into `cuts` × `cuts`. Newton's formulation lets the drawn fields' cells fall dry."""

    def __init__(self, data, folder, cuts, tolerance):
        given = flopy.mf6.MFSimulation.load(sim_ws=data, verbosity_level=0).get_model()

        def finer(values):
            return np.kron(np.reshape(values, (40, 20)), np.ones((cuts, cuts)))

        def rows(package):
            return [(row, column, *rest) for (_, row, column), *rest in package.stress_period_data.get_data(0).tolist()]

        self.folder, self.active, middle = folder, finer(given.dis.idomain.array) > 0, cuts // 2
        self.prior = np.log(np.where(self.active, finer(given.npf.k.array), 1.0))[self.active]
        self.wells = tuple((cuts * WELLS + middle).T)
        simulation = flopy.mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
        flopy.mf6.ModflowTdis(simulation, time_units="seconds")
        flopy.mf6.ModflowIms(
            simulation,
            complexity="moderate",
            outer_dvclose=tolerance,
            inner_dvclose=tolerance / 10,
            rcloserecord=1e-7,
            outer_maximum=200,
            inner_maximum=300,
        )
        model = flopy.mf6.ModflowGwf(simulation, modelname="f", newtonoptions="newton under_relaxation")
        grid = {"nrow": 40 * cuts, "ncol": 20 * cuts, "delr": 250 / cuts, "delc": 250 / cuts, "length_units": "meters"}
        flopy.mf6.ModflowGwfdis(
            model, top=35.0, botm=finer(given.dis.botm.array), idomain=self.active.astype(int), **grid
        )
        flopy.mf6.ModflowGwfic(model, strt=30.0)
        flopy.mf6.ModflowGwfnpf(model, icelltype=1)
        flopy.mf6.ModflowGwfrcha(model)
        fixed = [((0, cuts * r + middle, cuts * c + n), head) for r, c, head in rows(given.chd) for n in range(cuts)]
        river = [
            ((0, cuts * r + n, cuts * c + middle), stage, k / cuts, bed)
            for r, c, stage, k, bed in rows(given.riv)[:-1]
            for n in range(cuts)
        ]
        pumps = [((0, cuts * r + middle, cuts * c + middle), rate) for r, c, rate in rows(given.wel)]
        flopy.mf6.ModflowGwfchd(model, stress_period_data=fixed, pname="chd")
        flopy.mf6.ModflowGwfriv(model, stress_period_data=river, pname="riv")
        flopy.mf6.ModflowGwfwel(model, stress_period_data=pumps, pname="wel", auto_flow_reduce=0.025)
        flopy.mf6.ModflowGwfoc(
            model, head_filerecord="f.hds", budgetcsv_filerecord="f.csv", saverecord=[("head", "all")]
        )
        simulation.write_simulation(silent=True)
        (folder / "f.npf").write_text("BEGIN GRIDDATA\nICELLTYPE\nCONSTANT 1\nK\nOPEN/CLOSE k.txt\nEND GRIDDATA\n")
        (folder / "f.rcha").write_text(
            "BEGIN OPTIONS\nREADASARRAYS\nEND OPTIONS\nBEGIN PERIOD 1\nRECHARGE\nOPEN/CLOSE r.txt\nEND PERIOD\n"
        )

        self.x, self.y = model.modelgrid.xcellcenters, model.modelgrid.ycellcenters
        distances = cdist(*[np.column_stack([self.x[self.active], self.y[self.active]])] * 2)
        scaled, jitter = (np.sqrt(8) * distances / RANGE).clip(1e-9), 1e-8 * np.eye(len(distances))
        self._roots = [
            np.linalg.cholesky(each + jitter) for each in (scaled * k1(scaled), np.exp(-((distances / LENGTH) ** 2)))
        ]

    def drawn(self, random, count):
        """Rows of ln K, the logarithm of the mean recharge, and the recharge's random part."""
        field, pattern = (random.standard_normal((count, len(root))) @ root.T for root in self._roots)
        level = np.log(RECHARGE) + np.log(FACTOR) * random.standard_normal((count, 1))
        return np.hstack([self.prior + STD * field, level, SCATTER * pattern])

    def write(self, member, share=1.0):
        field, level, pattern = np.split(member, [len(self.prior), len(self.prior) + 1])
        for name, values, other in (("k", np.exp(field), 1.0), ("r", share * (np.exp(level) + pattern), 0.0)):
            whole = np.full(self.active.shape, other)
            whole[self.active] = values
            np.savetxt(self.folder / f"{name}.txt", whole, "%.6g")

    def readings(self, member, share=1.0):
        """The heads and the river's gain; or NaN, if MODFLOW fails."""
        self.write(member, share)
        if subprocess.run(["mf6"], cwd=self.folder, capture_output=True).returncode:
            return np.full(len(WELLS) + 1, np.nan)
        heads = np.fromfile(self.folder / "f.hds", offset=52).reshape(self.active.shape)
        flows = dict(zip(*(line.split(",") for line in (self.folder / "f.csv").read_text().splitlines()), strict=True))
        return np.append(heads[self.wells], float(flows["RIV(RIV)_OUT"]) - float(flows["RIV(RIV)_IN"]))


def by_smoother(model, observed, noise, random):
    members = model.drawn(random, MEMBERS)
    for _ in range(UPDATES):
        outputs = np.array([model.readings(each) for each in members])
        members, outputs = (each[np.isfinite(outputs).all(axis=1)] for each in (members, outputs / noise))
        spread, reach = members - members.mean(axis=0), (outputs - outputs.mean(axis=0)) / (len(members) - 1) ** 0.5
        misfits = observed / noise + UPDATES**0.5 * random.standard_normal(outputs.shape) - outputs
        weights = np.linalg.solve(reach.T @ reach + UPDATES * np.eye(len(noise)), misfits.T).T @ reach.T
        members = members + weights @ spread / (len(members) - 1) ** 0.5
    gains = [model.readings(each, DROUGHT)[-1] for each in members]
    return members[:, : len(model.prior)].mean(axis=0), np.nanquantile(gains, [0.05, 0.95], method="weibull")


def by_parinv(model, observed, settings):
    model.write(np.concatenate([model.prior, [np.log(RECHARGE)], 0 * model.prior]))
    table = pd.DataFrame({"x": model.x[model.wells], "y": model.y[model.wells], "head": observed[:-1]})
    table.to_csv(model.folder / "heads.csv", index=False)
    (model.folder / "job.toml").write_text(JOB)
    settings = [f"--set={each}" for each in (f"observations.fluxes.riv.value={observed[-1]}", *settings)]
    command = [sys.executable, "-m", "parinv", "invert", "job.toml", "--out", "out", "--overwrite", *settings]
    subprocess.run(command, cwd=model.folder, stdout=subprocess.DEVNULL, check=True)
    stored = Stored(model.folder / "out")
    gain = stored.summary["forecasts"]["drought"]["riv"]["flux"]
    return np.log(stored["modflow/k"][0][model.active]), (gain["5%"], gain["95%"])


def timed(work, *arguments):
    def seconds():
        return sum(sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    started = seconds()
    return *work(*arguments), seconds() - started


def twin(model, seed, options):
    random, noise = np.random.default_rng(seed), np.append([HEAD_NOISE] * len(WELLS), FLUX_NOISE)
    [truth] = model.drawn(random, 1)
    observed, gain = (
        model.readings(truth) + noise * random.standard_normal(len(noise)),
        model.readings(truth, DROUGHT)[-1],
    )
    field, found = truth[: len(model.prior)], {"parinv": timed(by_parinv, model, observed, options.set)}
    if not options.alone:
        found["smoother"] = timed(by_smoother, model, observed, noise, random)
    figures = {"seed": seed, "prior rmse": np.sqrt(np.mean((model.prior - field) ** 2))}
    for name, (estimate, (low, high), seconds) in found.items():
        figures |= {
            f"{name} rmse": np.sqrt(np.mean((estimate - field) ** 2)),
            f"{name} holds": int(low <= gain <= high),
        }
        figures |= {f"{name} width": high - low, f"{name} seconds": seconds}
    print(json.dumps({name: round(each, 4) for name, each in figures.items()}), flush=True)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--twins", type=int, default=40)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--refine", type=int, default=1)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="MODFLOW's, in m; the model comes with 1e-8")
    parser.add_argument("--set", action="append", default=[], help="for parinv's job")
    parser.add_argument("--alone", action="store_true", help="without the smoother")
    parser.add_argument("--keep", type=Path, help="a folder to work in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Freyberg(options.data, options.keep or Path(scratch), options.refine, options.tolerance)
        table = pd.DataFrame([twin(model, options.first + number, options) for number in range(options.twins)])
    print(table.drop(columns="seed").mean().to_string())
