"""Aquifers with wells and rivers, for tests and benchmarks."""

from dataclasses import replace

import flopy
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from parinv.data.wells import Channel, Wells
from parinv.groundwater.modflow import read_modflow
from parinv.inference.total import parameters_of
from parinv.job.execute import study_of
from parinv.pde.sensors import inside
from parinv.storage.results import Result

FREYBERG_BUDGET = {"recharge": 0.0695, "wel": -0.02205, "riv": -0.0432, "chd": -0.00425}
EVERYTHING = """
scenarios = 6

[model]
kind = "darcy"
mesh = { cells = [6, 5], to = [1200, 1000] }
head = { left = { guess = 21, std = 1 } }
inflow = { top = { guess = 0.05 } }
leakage = { resistance = { guess = 4e4 }, head = { guess = 22, std = 1 } }

[[pumping]]
name = "P1"
x = 700
y = 450
rate = [{ guess = 300 }, 100]

[[rivers]]
name = "brook"
line = [[950, -10], [1050, 500], [980, 1010]]
stage = { guess = 19, std = 0.5 }
conductance = { guess = 0.8 }

[forcing]
mean = 4e-4
std = 3e-4
length = 500

[prior]
mean = 5
std = 0.5

[observations]
sensors = 9
surveys = 2
noise = 0.05
fluxes = { brook = { noise = 20 }, left = { noise = 30 } }

[truth]
field = "prior"
"""
UNCONFINED = (
    "model.bottom='x/400'",
    "prior.mean=2",
    "drains=[{ name = 'ditch', line = [[100, 800], [900, 850]], "
    "stage = { guess = 20.2, std = 0.2 }, conductance = 0.5 }]",
    "rivers=[{ name = 'brook', line = [[950, 0], [1050, 500], [980, 1000]], "
    "stage = 'y/400 + 18', bed = 'y/400 + 17.8', conductance = { guess = 0.8 } }]",
    "observations.fluxes.ditch={ noise = 5 }",
)
LAYERED = ("layers=[{ bottom = 10, leakance = { guess = 1e-3 }, prior.mean = 2 }, {}]", "model.degree=1")


def study_from(folder, text, *settings, **layout):
    (folder / "job.toml").write_text(text)
    return study_of(folder / "job.toml", *settings, **layout)


def heads_at(study, points, layer=0):
    """Of the truth, or else the prior mean, under the mean recharge."""
    [simulator] = study.formulation.simulators
    forms, wells = simulator.forms, Wells.at(np.array(points, float))
    weights = tuple(np.eye(forms.equation.cases)[-1])
    sensors = simulator.sensors_at(replace(wells, channels=[Channel(layer=layer, weights=weights)] * len(points)))
    states = simulator.system.states(parameters_of(forms.names, simulator.truth), np.zeros((1, forms.forcing.modes)))
    return sensors.read(states)[0]


def budget_of(study):
    """Likewise, each term's net inflow; and the result that has them."""
    [simulator], result = study.formulation.simulators, Result()
    simulator.site.predict(result, simulator.truth)
    assert result.summary["budget_error"] < 1e-8 or result.tables["budget"]["in"].sum() < 1e-9
    return result.summary["budget"], result


def errors_beside(study, heads):
    """At each active cell of an imported model, as a share of the range of MODFLOW's heads."""
    model = study.problem.terms[0].model.flow.simulation
    centres = model.network.geometry.vertices[model.network.vertex_of]
    ours = np.concatenate([heads_at(study, centres[own], layer) for layer, own in enumerate(model.active)])
    return np.abs(ours - heads[model.active]) / np.ptp(heads[model.active])


def freyberg_from_shapefiles(data, folder):
    """The study; and the cells' centres that are in its mesh and hold no well, with MODFLOW's heads there."""

    def entries(suffix):
        lines = (data / f"modflow/freyberg.{suffix}").read_text().lower().partition("begin period 1")[2].splitlines()
        rows = np.array([line.split() for line in lines if line.strip()[:1].isdigit()], float)
        return np.column_stack([250 * rows[:, 2] - 125, 10125 - 250 * rows[:, 1], rows[:, 3:]])

    river, fixed, wells = entries("riv"), entries("chd"), entries("wel")
    pd.DataFrame(river, columns=["x", "y", "stage", "conductance", "bed"]).to_csv(folder / "river.csv", index=False)
    pd.DataFrame(fixed, columns=["x", "y", "head"]).to_csv(folder / "fixed.csv", index=False)
    simulation = read_modflow(data / "modflow/mfsim.nam")
    x, y = (each.ravel() for each in np.meshgrid(125 + 250 * np.arange(20), 9875 - 250 * np.arange(40)))
    [active], [bottom], [k] = simulation.active, simulation.bottom, simulation.k
    pd.DataFrame({"x": x, "y": y, "bottom": bottom, "k": k})[active].to_csv(folder / "cells.csv", index=False)
    job = f"""
    forcing.mean = 1.6e-9
    prior.mean = {{ file = "cells.csv", column = "k" }}
    pumping = [{{ points = "{data}/gis/wells_locations.shp", name = "Wellname", rate = "Q", scale = -1, radius = 50 }}]

    [model]
    kind = "darcy"
    mesh.outline = {{ file = "{data}/gis/bedrock_outcrop_hole.shp", where = {{ ACTIVE = 1 }} }}
    mesh.boundaries.south = "fixed.csv"
    mesh.size = 250
    head.south = "fixed.csv"
    bottom = {{ file = "cells.csv", column = "bottom" }}

    [[rivers]]
    name = "river"
    line = [[3625, 10000], [3625, 250]]
    stage = {{ file = "river.csv", column = "stage" }}
    bed = {{ file = "river.csv", column = "bed" }}
    conductance = {0.05 / 250}
    """
    study, centres = study_from(folder, job), np.column_stack([x, y])
    heads = flopy.utils.HeadFile(data / "modflow/freyberg.hds").get_data().ravel()
    kept = (
        active
        & inside(study.formulation.simulators[0].domain, centres)
        & (cdist(centres, wells[:, :2]).min(axis=1) > 0)
    )
    return study, centres[kept], heads[kept]


def plain_valley(folder):
    """The plain model of modflow_models.py as a job; its cells' centres; and which of those hold no well."""
    fields = [
        f"'{level} + 0.8*sin(x/500 + {layer})*cos(y/400) + ln({b})'"
        for layer, (level, b) in enumerate([(1.6, 1), (-0.7, 20), (2.3, 40)])
    ]
    job = f"""
    model = {{ kind = "darcy", mesh = {{ outline = [[0, 0], [3000, 0], [3000, 2400], [0, 2400]], size = 150 }} }}
    layers = [{{ bottom = 20, top = 60, leakance = {0.02 / 30} }}, {{ leakance = {0.02 / 30} }}, {{}}]
    forcing.mean = "4e-4*(0.5 + x/3000)"
    truth.field = [{", ".join(fields)}]
    pumping = [
        {{ name = "deep", x = 1650, y = 1150, rate = 700, layer = 3 }},
        {{ name = "shallow", x = 2450, y = 350, rate = 150, radius = 1 }},
    ]
    drains = [
        {{ name = "north", line = [[800, 1750], [2200, 1750]], stage = "34 - (x - 50)/500", conductance = 0.6 }},
        {{ name = "south", line = [[800, 650], [2200, 650]], stage = "34 - (x - 50)/500", conductance = 0.6 }},
    ]
    [[rivers]]
    name = "brook"
    line = [[2750, 0], [2750, 2400]]
    stage = "30 - (2350 - y)/1200"
    bed = "29 - (2350 - y)/1200"
    conductance = 1.5
    """
    x, y = (each.ravel() for each in np.meshgrid(50 + 100 * np.arange(30), 2350 - 100 * np.arange(24)))
    is_well = np.array([(x == 2450) & (y == 350), x < 0, (x == 1650) & (y == 1150)])
    return study_from(folder, job), np.column_stack([x, y]), ~is_well
