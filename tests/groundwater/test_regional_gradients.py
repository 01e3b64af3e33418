"""Gradients in every unknown and of every reading, and their independence of the layout."""

import numpy as np
import pytest
from regional import EVERYTHING, LAYERED, UNCONFINED, study_from
from support import ROOT, comparison, python, simulator, taylor_order

from parinv.inference.total import parameters_of

CASES = {
    "confined": (),
    "confined, by modes": ("solver.path=modes", "forcing.length.known=900"),
    "confined, by reciprocity": ("solver.path=reciprocity",),
    "unconfined": UNCONFINED,
    "unconfined, by reciprocity": (*UNCONFINED, "solver.path=reciprocity"),
    "unconfined, in full": (*UNCONFINED, "solver.path=newton"),
    "unconfined, by the energy score": (*UNCONFINED, "score={ kind = 'energy', weight = 30 }"),
    "layered": LAYERED,
    "drawdowns": (
        *UNCONFINED,
        "pumping=[{ name = 'P1', x = 700, y = 450, rate = { head = 100, drawdown.guess = 300 } }]",
    ),
    "zones": ("prior.zones.gravel={ outline = [[0, 0], [500, 0], [500, 600]], mean = { guess = 6, std = 1 } }",),
}


@pytest.mark.parametrize("case", CASES)
def test_gradient_in_each_unknown(tmp_path, case):
    study = study_from(tmp_path, EVERYTHING, *CASES[case])
    total, held = study.formulation.total(), study.formulation.statistics
    space, noise = total.space, total.space.white_noise(study.run.stream)
    point = 0.2 * noise * ~space.axes(held).any(axis=0)
    directions = {name: space.axes([name])[0] for name in space.scalars if name not in held}
    directions |= {
        name: noise * np.isin(range(len(noise)), range(len(noise))[space.part(name)]) for name in space.blocks
    }
    assert len(directions) > 7
    orders = {name: taylor_order(total.score_alone, point, each, 1e-3) for name, each in directions.items()}
    assert orders == pytest.approx(dict.fromkeys(orders, 2), abs=0.1)


@pytest.mark.parametrize("case", ["confined", "unconfined", "layered", "drawdowns"])
def test_the_slopes_of_each_reading(tmp_path, case):
    ready = simulator(study_from(tmp_path, EVERYTHING, *CASES[case]))
    parameters, random = parameters_of(ready.forms.names, ready.truth), np.random.default_rng(0)
    forcing, step = (
        0.1 * random.normal(size=(1, ready.forms.forcing.modes)),
        1e-6 * parameters * random.normal(size=len(parameters)),
    )
    forcing *= ready.forms.forcing.amplitudes(parameters_of(ready.forms.forcing.statistics, ready.truth))
    with ready.system.linearised(parameters, forcing[0]) as slopes_of:
        slopes = slopes_of(ready.sensors.unit_loads(range(len(ready.sensors)))).variables
    more, less = (ready.sensors.read(ready.system.states(parameters + way * step, forcing))[0] for way in (1, -1))
    assert ready.wells.is_flux.any() and slopes @ step == pytest.approx((more - less) / 2, rel=1e-4, abs=1e-11)


def test_the_first_order_is_close_to_the_whole_and_the_paths_agree(tmp_path):
    def moments(path):
        study = study_from(tmp_path, EVERYTHING, *UNCONFINED, f"solver.path={path}", "forcing.std=3e-5")
        ready = simulator(study)
        return ready.model.at(parameters_of(comparison(study).names, ready.truth)).forward(range(6))

    whole, first = moments("newton"), moments("scenarios")
    assert moments("reciprocity") == pytest.approx(first, rel=1e-10)
    assert 0 < np.abs(first - whole).max() < 0.05 * whole.std(axis=0).max()


def test_layouts_agree(tmp_path):
    alone, *others = python(ROOT / "tests/regional_ranks.py", tmp_path, ranks=2)
    for other in others:
        for name, values in alone.items():
            assert other[name] == pytest.approx(values, rel=1e-9, abs=1e-9 * np.abs(values).max()), name
