"""`parinv invert` on two ranks, on the Wolfcamp wells and on a layer of SPE10.

./run python bench/real_aquifers.py DATA [OUT]

DATA holds wells/wolfcamp.csv (x_km, y_km, head_m; Harper and Furr, 1986) and permeability/spe10/ as GEOS ships it
(Christie and Blunt, 2001).
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

WOLFCAMP = """
[model]
kind = "darcy"
mesh = {{ cells = [32, 32], from = {lower}, to = {upper} }}
head = {{ left = "{plane}", right = "{plane}", bottom = "{plane}", top = "{plane}" }}

[forcing]
std = 0.01  # m/year. Heads fix only its ratio to k, whose level is derived from them.

[observations]
file = "training.csv"
columns = {{ x = "x_km", y = "y_km" }}

[predictions]
file = "held-out.csv"
"""
SPE10 = """
[model]
kind = "darcy"
mesh = {{ cells = [60, 110], to = [365.76, 670.56] }}
head = {{ top = 110.0, bottom = 100.0 }}

[forcing]
std = 2e-3
length = 80

[prior]
mean = {mean}
std = 3
range = 200

[observations]
sensors = 300
noise = 0.05

[truth]
field = "layer.csv"
"""


def invert(folder, job):
    (folder / "job.toml").write_text(job)
    command = ["mpiexec", "-n", "2", "parinv", "invert", folder / "job.toml", "--out", folder / "out", "--overwrite"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return json.loads((folder / "out" / "summary.json").read_text())


def wolfcamp(data, out):
    wells = pd.read_csv(data / "wells" / "wolfcamp.csv")
    points, heads = wells[["x_km", "y_km"]].to_numpy(), wells["head_m"].to_numpy()
    margin = 0.1 * np.ptp(points, axis=0)
    box = {"lower": (points.min(axis=0) - margin).tolist(), "upper": (points.max(axis=0) + margin).tolist()}
    design = np.column_stack([np.ones(len(points)), points])
    errors, inside = np.empty((2, len(points))), 0
    for fold in range(5):
        held, folder = np.arange(len(wells)) % 5 == fold, out / f"wolfcamp-{fold}"
        plane = np.linalg.lstsq(design[~held], heads[~held])[0]
        residuals = heads - design @ plane
        folder.mkdir(parents=True, exist_ok=True)
        wells[~held].to_csv(folder / "training.csv", index=False)
        wells[held].to_csv(folder / "held-out.csv", index=False)
        found = invert(folder, WOLFCAMP.format(**box, plane="{} + {}*x + {}*y".format(*plane)))
        predicted = pd.read_csv(folder / "out" / "predictions.csv")["predicted"].to_numpy()[-held.sum() :]
        errors[:, held] = predicted - heads[held], residuals[held]
        inside += found["verification"]["coverage_90"] * held.sum()
        ours, theirs = np.sqrt(np.mean(errors[:, held] ** 2, axis=1))
        print(f"fold {fold}: {found['status']} in {found['iterations']}; RMSE {ours:.1f} m, the plane's {theirs:.1f} m")
    print("all held-out wells: RMSE {:.1f} m, the plane's {:.1f} m".format(*np.sqrt(np.mean(errors**2, axis=1))))
    print(f"{inside / len(points):.0%} of them are inside their 90% intervals")


def spe10(data, out):
    source, folder = data / "permeability" / "spe10", out / "spe10"
    layer = np.loadtxt(source / "permx.geos").reshape(2, 220, 60)[0]
    x, y = np.meshgrid(np.loadtxt(source / "xlin.geos"), np.loadtxt(source / "ylin.geos"))
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "k": layer.ravel()}).to_csv(folder / "layer.csv", index=False)
    found = invert(folder, SPE10.format(mean=np.log(layer).mean()))
    print(f"SPE10: {found['status']} in {found['iterations']}; RMSE {found['rmse']:.2f} of {found['prior_rmse']:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for case in (wolfcamp, spe10):
            case(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else scratch))
