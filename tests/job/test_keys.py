"""No kind of job accepts a key that it does not use."""

from typing import get_args

import pyogrio
import pytest
import shapely
from modflow_models import valley
from pydantic import BaseModel
from support import ROOT

from parinv.base.errors import InputError
from parinv.base.settings import Section
from parinv.inference.guesses import Guess
from parinv.job.execute import study_of
from parinv.job.load import load_job

ELSEWHERE = ("resources", "sweep", "model.kind")
"""The command reads these before there is a study."""
FILES = {
    "layers.csv": "x,y,layer,head\n0.2,0.3,1,0.31\n0.7,0.6,2,0.62\n0.4,0.8,1,0.48\n",
    "p.csv": "id,x,y,q\nQ,0.7,0.3,0.1\n",
    "c.csv": "x,y,c\n0.1,0,1\n0.1,1,2\n",
    "hole.csv": "x,y\n0.3,0.1\n0.5,0.1\n0.4,0.2\n",
    "k.csv": "x,y,k\n0.2,0.3,1.5\n0.7,0.6,0.8\n",
    "wells.csv": "name,x,y,head\nA,0.2,0.3,0.31\nB,0.7,0.6,0.62\nC,0.4,0.8,0.78\nD,0.8,0.2,0.24\n",
    "pmus.csv": "time,vm_1\n" + "".join(f"{t / 30},{8.9 + 0.01 * (t % 3)}\n" for t in range(30)),
    "rain.csv": "time,rain,evaporation\n" + "".join(f"{t},{t % 3},{t % 2}\n" for t in range(31)),
    "one.dyr": "1 'GENCLS' 1 4 1 /\n4 'GENCLS' A 0 0 /\n",
    "governed.dyr": "1 'GENCLS' 1 4 1 /\n1 'TGOV1' 1 0.05 0 1 0 0 0 0 /\n4 'GENCLS' A 0 0 /\n",
    "records.csv": "time,x,u\n" + "".join(f"{t / 4},{0.9**t + 0.01 * (-1) ** t},{t % 3 / 10}\n" for t in range(40)),
}
AQUIFER = """
scenarios = 8
model = { kind = "darcy", mesh = { cells = [4, 4] }, head = { top = 1, bottom = 0 } }
forcing = { std = 0.5, length = 0.8 }
"""
REGIONAL = """
scenarios = 8
observations.noise = 0.05
layers = [{ bottom = -9, top = 9, leakance = 1, prior.mean = -2 }, { head = {} }]
pumping = [{ name = "P", x = 0.5, y = 0.5, rate = 0.1, radius = 0.05 }, { name = "id", points = "p.csv", rate = "q" }]
rivers = [{ name = "r", line = [[0.1, 0], [0.1, 1]], stage = 0, bed = -1, conductance = { file = "c.csv" } }]
drains = [{ name = "d", line = [[0.9, 0.9]], stage = 0.5, conductance = 1 }]
prior = { mean = 0, zones.a = { outline = "site.gpkg", mean = 0.2 } }
forecasts.f = { samples = 20, scale.pumping.P.rate = 2, thresholds.P.head = 0 }
[model]
kind = "darcy"
crs = "local"
units = { length = "m", time = "d" }
leakage = { resistance = 9, head = 1 }
head.east = 1
[model.mesh]
outline = [[0, 0], [1, 0], [1, 1], [0, 1]]
size = 0.4
holes = "hole.csv"
boundaries.east = [[1, 0], [1, 1]]
"""
IN_TIME = """
model = { kind = "darcy", mesh = { cells = [3, 3] }, head = { top = 1, bottom = 0 }, storage = { mean = -2 } }
forcing = { rain = { file = "rain.csv" }, evaporation = { file = "rain.csv" } }
observations = { sensors = 2, noise = 0.01, duration = 30, interval = 1 }
truth.field = "prior"
forecasts.f = { samples = 20, duration = 2 }
optimiser.max_iterations = 2
"""
IMPORTED = (
    "truth.field=prior",
    "observations.sensors=3",
    "uncertainty={ enabled = false, guesses = false }",
    "observations.noise=1",
)
DECAY = """
parameters.k = { start = 0.5, bounds = [0.1, 2] }
[model]
kind = "equations"
dt = 0.25
initial.x = 1
"""
RANDOM = f"scenarios = 64\nforcing.f = {{ std = 0.1, length = 1 }}{DECAY}rates.x = 'f - k*x + u'\n"
STEADY = f"{DECAY}rates.x = 'u - k*x'\n"
RECORDS = "observations={ file = 'records.csv', noise = 0.01 }"
INPUTS = "inputs.u={ file = 'records.csv' }"
FEATURES = "features={ series.x = { angle = 'x' }, block = 0.5, pool = 1 }"
VALLEY = ROOT / "parinv/starters/grid/valley"
GRID = f"parameters.H_1 = {{}}\nmodel = {{ kind = 'grid', raw = '{VALLEY}.raw', dyr = '{VALLEY}.dyr' }}\n"
EVENTS = "events=[{ fault = 8, at = 0.1, until = 0.15 }, { trip = [5, 6], at = 0.2 }]"
STEPS = "events=[{ load = 7, mw = 9, at = 0.1 }, { generator = 1, power_step = 0.1, at = 0.2 }]"
PLANT = ROOT / "parinv/starters/plant"
ONE_MACHINE = ("model.dyr=one.dyr", "model.unmodelled=load")
KINDS = {
    "darcy": [
        (AQUIFER, "truth.field=prior", "observations={ sensors = 6, noise = 0.01 }", "prior.measured=k.csv"),
        (AQUIFER, "observations={ file = 'wells.csv', noise = 0.01 }", "prior={ gamma = 0.1, delta = 0.5 }"),
        (AQUIFER, "truth.field=prior", "observations={ sensors = 6, surveys = 2, noise = { known = 0.01 } }"),
        (REGIONAL, "observations={ file = 'layers.csv', fluxes.r = { value = 0.5, noise = 0.1 } }"),
        (REGIONAL, "layers=[]", "model.bottom=-9", "model.top=9", "truth.field=prior", "observations.sensors=5"),
        (REGIONAL, "model.mesh={ radius = 1.2, size = 0.6 }", "model.head={}", "observations.file=layers.csv"),
        (IN_TIME, "forcing.std=0.5", "forcing.length=0.8", "observations.missing=0.1"),
        (IN_TIME, "model.storage=0.1", "solver.substeps=1", "observations.duration=12", "model.initial=uncertain"),
        ("model = { kind = 'darcy', modflow = 'mfsim.nam', packages.brook = { factor = 2, shift = 0.1 } }", *IMPORTED),
    ],
    "equations": [
        (RANDOM, RECORDS, FEATURES, "forcing.f.length={ known = 1 }"),
        (RANDOM, INPUTS, "truth.k=0.4", "observations={ batches = 30, noise = 0.01 }"),
    ],
    "correction": [
        (STEADY, RECORDS, "correction={ kind = 'network', units = 1, starts = 1 }", "validation.file=records.csv"),
        (STEADY, INPUTS, "truth.k=0.4", "correction={ method = 'adam', evanescent.rounds = 3 }"),
        (STEADY, RECORDS, "correction={}", "parameters.c={ known = 1 }"),
    ],
    "grid": [
        (GRID, *ONE_MACHINE, "scenarios=8", "truth={}", "observations.duration=21", "forcing.length={ known = 1 }"),
        (GRID, *ONE_MACHINE, EVENTS, "truth={}", "observations={ duration = 1, quantities = ['f_2'] }", "scan=0"),
        (
            GRID,
            EVENTS,
            "observations={ file = 'pmus.csv', voltage_unit = 'kV' }",
            "parameters={ H_1 = {}, load_noise = 0.01 }",
            *ONE_MACHINE,
            "score.kind=least-squares",
            "scenarios=8",
            "scan=0",
            "optimiser.max_iterations=1",
        ),
        (
            GRID,
            STEPS,
            "model.dyr=governed.dyr",
            "model.unmodelled=load",
            "truth={}",
            "observations.duration=1",
            "scan=0",
        ),
    ],
    "plant": [
        (
            f"model = {{ kind = 'plant', dyr = '{PLANT}/plant.dyr', mva = 400, kv = 18, frequency = 50 }}\n",
            f"observations={{ file = '{PLANT}/pmu.csv', voltage_unit = 'kV', line_to_line = true }}",
            "events=[{ window = [1, 4] }]",
            "parameters.H={}",
        )
    ],
}
"""Between them, the jobs of a kind take every branch that reads a key."""
REFUSED = {
    "correction": {
        "features": "{}",
        "score": "{ kind = 'energy' }",
        "scan": 4,
        "scenarios": 9,
        "uncertainty": "{ guesses = false }",
        "observations.screen": "false",
        "forcing": "{ f.length = 1 }",
    },
    "plant": {"score": "{ kind = 'energy' }", "scenarios": 9, "optimiser.tolerance": 1},
}


def place_of(table, name):
    """A job's table hands its keys on to a class of Python's, which has them from the same base."""
    return next((base for base in reversed(table.__mro__) if name in vars(base).get("__annotations__", ())), None), name


def keys_of(annotation, prefix=""):
    """Each dotted key that holds a value, with its table and its name there."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {key: place for member in get_args(annotation) for key, place in keys_of(member, prefix).items()}
    keys = {}
    for name, field in annotation.model_fields.items():
        key = prefix + (field.alias or name)
        keys |= keys_of(field.annotation, f"{key}.") or {key: place_of(annotation, name)}
    return keys


@pytest.mark.parametrize("kind", KINDS)
def test_every_key_is_used_or_refused(kind, tmp_path, monkeypatch):
    read, path = set(), tmp_path / "job.toml"

    def noting(section, name):
        read.add((type(section), name))
        return object.__getattribute__(section, name)

    def dumping(section, include=None, **options):
        read.update(
            (type(section), name)
            for name in include or (type(section).model_fields if options.get("exclude_none") else ())
        )
        return BaseModel.model_dump(section, include=include, **options)

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    if kind == "darcy":
        valley(tmp_path, "plain")
        zone = shapely.to_wkb([shapely.Polygon([[0, 0], [1, 0], [0, 1]])])
        pyogrio.raw.write(tmp_path / "site.gpkg", zone, [], [], geometry_type="Polygon", crs="EPSG:25832")
    for text, *settings in KINDS[kind]:
        path.write_text(text)
        job = load_job(path, settings)
        with monkeypatch.context() as patch:
            patch.setattr("parinv.job.execute.load_job", lambda *_, job=job: job)  # validators are no use of a key
            patch.setattr(Section, "__getattribute__", noting)
            patch.setattr(Section, "model_dump", dumping)
            study_of(path).invert()
    keys, used = keys_of(type(job[1])), {place_of(*each) for each in read}
    unused = {key for key, place in keys.items() if place not in used and not key.startswith(ELSEWHERE)}
    if kind == "correction":  # it refuses them once it is built: see test_guesses.py
        unused = {key for key in unused if keys[key][0] is not Guess}
    refused = REFUSED.get(kind, {})
    assert not (ignored := [key for key in unused if not key.startswith(tuple(refused))]), ignored
    for key, value in refused.items():
        with pytest.raises(InputError, match=r"no effect|takes no|cannot be combined"):
            load_job(path, [*settings, f"{key}={value}"])
