"""MODFLOW 6 models of our own making, and running them. As a script it stores MODFLOW's answers for the tests."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import flopy
import numpy as np

ANSWERS = Path(__file__).parent / "groundwater" / "modflow_answers.npz"
MF6 = shutil.which("mf6")
ROWS, COLUMNS, SIDE = 24, 30, 100.0
TOPS, BOTTOMS = [60.0, 20.0, 0.0], [20.0, 0.0, -40.0]
VARIANTS = ("layers", "newton", "vertices")


def log_k(x, y, layer):
    return [1.6, -0.7, 2.3][layer] + 0.8 * np.sin(x / 500 + layer) * np.cos(y / 400)


def valley(folder, variant="layers"):
    """Three layers with drains, a river, wells and two kinds of boundary.

    "plain" is one that elements can state too. The others have blocky K, inactive cells and a turned grid.
    """
    is_plain, is_newton = variant == "plain", variant == "newton"
    simulation = flopy.mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
    flopy.mf6.ModflowTdis(simulation, time_units="days")
    flopy.mf6.ModflowIms(
        simulation,
        outer_dvclose=1e-9,
        inner_dvclose=1e-10,
        outer_maximum=500,
        inner_maximum=500,
        linear_acceleration="bicgstab",
    )
    model = flopy.mf6.ModflowGwf(
        simulation, modelname="valley", save_flows=True, newtonoptions="newton" if is_newton else None
    )
    x, y = np.meshgrid(SIDE * (np.arange(COLUMNS) + 0.5), SIDE * (np.arange(ROWS)[::-1] + 0.5))
    k, domain = np.exp([log_k(x, y, layer) for layer in range(3)]), np.ones((3, ROWS, COLUMNS), int)
    bottoms = np.array(BOTTOMS)[:, None, None] + 0 * x
    grid = {"length_units": "meters", "nlay": 3, "top": TOPS[0]}
    if not is_plain:
        k[:, 4:20, 12] /= 300
        domain[:, 9:12, 4:7], domain[0, :5, 22:26], domain[1, 15:, 3:9], domain[2, :3] = 0, 0, -1, 0
        domain[0, 1:3, 1:3] = -1
        bottoms[0] += 3 * np.sin(x / 700) + (
            18 * np.exp(-((x - 900) ** 2 + (y - 2000) ** 2) / 200**2) if is_newton else 0
        )
        bottoms[1] = np.where(domain[1] < 0, bottoms[0], bottoms[1])
        grid |= {"xorigin": 512000.0, "yorigin": 5712000.0, "angrot": 25.0}

    def shaped(values):
        return values.reshape(*values.shape[:-2], -1) if variant == "vertices" else values

    def cell(layer, row, column):
        return (layer, row * COLUMNS + column) if variant == "vertices" else (layer, row, column)

    if variant == "vertices":
        flopy.mf6.ModflowGwfdisv(model, botm=shaped(bottoms), idomain=shaped(domain), **_skewed_cells(), **grid)
    else:
        flopy.mf6.ModflowGwfdis(
            model, nrow=ROWS, ncol=COLUMNS, delr=SIDE, delc=SIDE, botm=bottoms, idomain=domain, **grid
        )
    vertical = {"k33": 0.02} if is_plain else {"k33": 0.05, "k33overk": True}
    flopy.mf6.ModflowGwfnpf(
        model, icelltype=[1, 0, 0], k=shaped(k), k22=shaped(k / 2) if is_newton else None, **vertical
    )
    flopy.mf6.ModflowGwfic(model, strt=50.0)
    flopy.mf6.ModflowGwfrcha(model, recharge=shaped(4e-4 * (0.5 + x / 3000)))
    drains = [(cell(0, row, column), 34.0 - column / 5, 60.0) for row in (6, 17) for column in range(8, 22)]
    flopy.mf6.ModflowGwfdrn(model, stress_period_data=drains)
    river = [
        (cell(0, row, 27), 30.0 - row / 12, 150.0, 29.0 - row / 12, "upper" if row < 12 else "lower")
        for row in range(ROWS)
    ]
    flopy.mf6.ModflowGwfriv(model, stress_period_data=river, boundnames=True, pname="brook")
    flopy.mf6.ModflowGwfwel(
        model,
        stress_period_data=[(cell(2, 12, 16), -700.0), (cell(0, 20, 24), -150.0)],
        auto_flow_reduce=0.5 if is_newton else None,
    )
    if not is_plain:
        flopy.mf6.ModflowGwfghb(model, stress_period_data=[(cell(2, row, 0), 36.0, 20.0) for row in range(3, ROWS)])
        flopy.mf6.ModflowGwfchd(
            model, stress_period_data=[(cell(0, ROWS - 1, column), 33.0) for column in range(10, 15)]
        )
    flopy.mf6.ModflowGwfoc(
        model,
        head_filerecord="valley.hds",
        budget_filerecord="valley.cbc",
        saverecord=[("head", "all"), ("budget", "all")],
    )
    simulation.write_simulation(silent=True)
    return model


def _skewed_cells():
    """Quadrilaterals that are no rectangles."""
    x, y = np.meshgrid(SIDE * np.arange(COLUMNS + 1), SIDE * np.arange(ROWS + 1)[::-1])
    corners = np.column_stack([(x + 40 * np.sin(y / 300)).ravel(), (y + 60 * np.sin(x / 400)).ravel()])
    firsts = [row * (COLUMNS + 1) + column for row in range(ROWS) for column in range(COLUMNS)]
    rings = [[first, first + 1, first + COLUMNS + 2, first + COLUMNS + 1] for first in firsts]
    return {
        "ncpl": len(rings),
        "nvert": len(corners),
        "vertices": [(number, *corner) for number, corner in enumerate(corners)],
        "cell2d": [(number, *corners[ring].mean(axis=0), 4, *ring) for number, ring in enumerate(rings)],
    }


def solved(folder, stem):
    """MODFLOW's heads as (layers, cells), and each package's net inflow."""
    subprocess.run([MF6], cwd=folder, check=True, capture_output=True)
    heads = flopy.utils.HeadFile(Path(folder, f"{stem}.hds")).get_data()
    flows = flopy.utils.CellBudgetFile(Path(folder, f"{stem}.cbc"), precision="double")
    names = [name.strip() for name in flows.get_unique_record_names(decode=True)]
    budget = {
        name[:3]: flows.get_data(text=name)[0]["q"].sum() for name in names if name[:3] not in ("FLO", "DAT", "STO")
    }
    return heads.reshape(len(heads), -1), budget


if __name__ == "__main__":
    answers = {}
    for variant in ("plain", *VARIANTS):
        with tempfile.TemporaryDirectory() as folder:
            valley(folder, variant)
            heads, budget = solved(folder, "valley")
        answers |= {variant: heads.astype(np.float32)} | {f"{variant} {name}": net for name, net in budget.items()}
    np.savez_compressed(ANSWERS, **answers)
