"""MODFLOW 6 models of our own making, and running them. As a script it stores MODFLOW's answers for the tests."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import flopy
import numpy as np
import pandas as pd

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


WIDTH = 2000.0
LN_T, LN_S = "ln(200) + sin(x / 350) * cos(y / 450)", "ln(0.01) + 0.8 * cos(x / 500 + y / 300)"
MEADOWS = {
    "meadow": {},
    "meadow by newton": {"newton": True, "ss_confined_only": True, "storagecoefficient": True},
}


def rain(days):
    """A mean of about 1 mm a day, in showers and seasons."""
    random = np.random.default_rng(3)
    showers = np.where(random.random(days) < 0.4, random.exponential(2.5e-3, days), 0.0)
    return showers * (1 + 0.7 * np.cos(2 * np.pi * np.arange(days) / 365))


def in_periods(folder, lengths, steps, newton=False, **tdis):
    """A model with a steady period of one day, and then transient ones. It saves the heads at the end of each."""
    simulation = flopy.mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
    periods = [(1.0, 1, 1.0), *((length, steps, 1.0) for length in lengths)]
    flopy.mf6.ModflowTdis(simulation, time_units="days", nper=len(periods), perioddata=periods, **tdis)
    flopy.mf6.ModflowIms(
        simulation,
        outer_dvclose=1e-7,
        inner_dvclose=1e-8,
        outer_maximum=200,
        inner_maximum=500,
        linear_acceleration="bicgstab",
    )
    model = flopy.mf6.ModflowGwf(simulation, modelname="flow", newtonoptions="newton" if newton else None)
    flopy.mf6.ModflowGwfic(model, strt=20.0)
    flopy.mf6.ModflowGwfoc(model, head_filerecord="flow.hds", saverecord=[("head", "last")])
    return model


def heath(folder, cells=10, days=20, steps=100):
    """One confined layer between two fixed heads, under daily rain. Elements can state it too, on a square."""
    model, side, rates = in_periods(folder, [1.0] * days, steps), WIDTH / cells, rain(days)
    x, y = np.meshgrid(side * np.arange(cells + 1), side * (np.arange(cells)[::-1] + 0.5))
    names = {"x": x, "y": y, "ln": np.log, "sin": np.sin, "cos": np.cos}
    k, ss = (np.exp(eval(each, names)) / 10 for each in (LN_T, LN_S))
    grid = {"length_units": "meters", "xorigin": -side / 2, "top": 10.0, "botm": 0.0}
    flopy.mf6.ModflowGwfdis(model, nrow=cells, ncol=cells + 1, delr=side, delc=side, **grid)
    flopy.mf6.ModflowGwfnpf(model, k=k)
    flopy.mf6.ModflowGwfsto(model, ss=ss, sy=0.0, steady_state={0: True}, transient={1: True})
    fixed = [((0, row, column), head) for row in range(cells) for column, head in ((0, 20.0), (cells, 19.0))]
    flopy.mf6.ModflowGwfchd(model, stress_period_data=fixed)
    flopy.mf6.ModflowGwfrcha(model, recharge=dict(enumerate([rates.mean(), *rates])))
    model.simulation.write_simulation(silent=True)
    return model


def meadow(folder, cells=8, periods=4, steps=400, newton=False, **storage):
    """Two layers, the upper unconfined, in which every kind of stress changes between periods of ten days."""
    model = in_periods(folder, [10.0] * periods, steps, newton, start_date_time="2020-02-29")
    side, last, half, random = WIDTH / cells, cells - 1, cells // 2, np.random.default_rng(5)
    x, y = np.meshgrid(side * (np.arange(cells) + 0.5), side * (np.arange(cells)[::-1] + 0.5))
    grid = {"length_units": "meters", "nlay": 2, "top": np.where(x < 500, 19.0, 30.0), "botm": [10.0, -10.0]}
    flopy.mf6.ModflowGwfdis(model, nrow=cells, ncol=cells, delr=side, delc=side, **grid)
    flopy.mf6.ModflowGwfnpf(model, icelltype=[1, 0], k=[5 * np.exp(log_k(x, y, n)) for n in (0, 1)], k33=0.1)
    flopy.mf6.ModflowGwfsto(
        model,
        iconvert=[1, 0],
        ss=[2e-3, 1e-4],
        sy=[0.05 * np.exp(0.7 * np.cos(x / 500 + y / 300)), 0.0],
        steady_state={0: True},
        transient={1: True},
        **storage,
    )
    draws = dict(enumerate(random.random((periods + 1, 7)).round(3)))

    def in_rows(entry):
        return {period: [entry(row, own) for row in range(cells)] for period, own in draws.items()}

    def river(row, own):
        stage, reach = 19 - row / cells + own[row // half], "upper" if row < half else "lower"
        return (0, row, last), stage, side, 18 - row / cells, reach

    flopy.mf6.ModflowGwfriv(model, stress_period_data=in_rows(river), boundnames=True, pname="brook")
    flopy.mf6.ModflowGwfchd(model, stress_period_data=in_rows(lambda row, own: ((1, row, 0), 20 + own[2] * (row < 2))))
    lake = in_rows(lambda row, own: ((1, last, max(row, 1)), 20.5, side * own[3] / 10))
    flopy.mf6.ModflowGwfghb(model, stress_period_data={period: lake[period] for period in range(0, periods, 2)})
    flopy.mf6.ModflowGwfdrn(model, stress_period_data={2: [((0, 1, half), 19.5, 200.0)]})
    wells = {n: [((0, half, half), -600 * own[4]), ((1, 2, 3), -500 * own[5])][: 1 + n % 2] for n, own in draws.items()}
    flopy.mf6.ModflowGwfwel(model, stress_period_data=wells | {2: []})
    flopy.mf6.ModflowGwfrcha(model, recharge={n: np.where(y < 700, own[6], own[0]) / 1e3 for n, own in draws.items()})
    model.simulation.write_simulation(silent=True)
    return model


def logged_cells(model):
    """The layer, row and column of a few cells in each layer."""
    layers, rows, columns = model.modelgrid.shape
    shares = [(0.2, 0.15), (0.5, 0.5), (0.8, 0.3), (0.3, 0.8), (0.7, 0.7), (0.95, 0.55)]
    return [(layer, int(a * rows), int(b * columns)) for layer in range(layers) for a, b in shares]


def hydrographs(model):
    """MODFLOW's heads in those cells at the end of each transient period, as (cells, periods)."""
    subprocess.run([MF6], cwd=model.model_ws, check=True, capture_output=True)
    return flopy.utils.HeadFile(Path(model.model_ws, "flow.hds")).get_ts(logged_cells(model))[1:, 1:].T


def write_plan(model, start=None):
    """As wells.csv: those cells and times, with no heads. With a `start`, by their dates."""
    times, grid = np.cumsum(model.simulation.tdis.perioddata.array["perlen"][1:]), model.modelgrid
    rows = [
        (f"W{number:02}", grid.xcellcenters[row, column], grid.ycellcenters[row, column], layer + 1, time, np.nan)
        for number, (layer, row, column) in enumerate(logged_cells(model))
        for time in (pd.Timestamp(start) + pd.to_timedelta(times, "D") if start else times)
    ]
    table = pd.DataFrame(rows, columns=["name", "x", "y", "layer", "date" if start else "time", "head"])
    table.to_csv(Path(model.model_ws, "wells.csv"), index=False)


def heads_in_time(study):
    """parinv's, likewise: of the truth, or else the prior mean."""
    [simulator] = study.formulation.simulators
    heads = simulator.recorder(simulator.loggers, simulator.stated_forcing).means(simulator.truth)
    return heads.reshape(len(simulator.loggers.wells.points), -1)


def error_in_time(ours, theirs):
    """The worst at any well and time, as a share of the range of MODFLOW's head at that well."""
    return float((np.abs(ours - theirs).max(axis=1) / np.ptp(theirs, axis=1)).max())


if __name__ == "__main__":
    answers = {}
    for variant in ("plain", *VARIANTS):
        with tempfile.TemporaryDirectory() as folder:
            valley(folder, variant)
            heads, budget = solved(folder, "valley")
        answers |= {variant: heads.astype(np.float32)} | {f"{variant} {name}": net for name, net in budget.items()}
    with tempfile.TemporaryDirectory() as folder:
        answers["heath"] = hydrographs(heath(folder, steps=400))
        answers |= {name: hydrographs(meadow(folder, **options)) for name, options in MEADOWS.items()}
    np.savez_compressed(ANSWERS, **answers)
