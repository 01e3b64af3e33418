"""Models that are imported from MODFLOW 6, against MODFLOW's own answers."""

import shutil

import flopy
import numpy as np
import pytest
from aquifers import run
from modflow_models import ANSWERS, MF6, VARIANTS, solved, valley
from regional import (
    FREYBERG_BUDGET,
    budget_of,
    errors_beside,
    freyberg_from_shapefiles,
    heads_at,
    plain_valley,
    study_from,
)
from support import shared, taylor_order

from parinv.base.errors import InputError
from parinv.job.fingerprint import fingerprint
from parinv.job.load import load_job

JOB = '[model]\nkind = "darcy"\nmodflow = "mfsim.nam"\n'
TERMS = {"RCH": "recharge", "RIV": "brook", "DRN": "drn_0", "WEL": "wel_0", "GHB": "ghb_0", "CHD": "chd_0"}


@pytest.fixture
def freyberg(tmp_path):
    shutil.copytree(shared("data/freyberg/modflow"), tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o755)
    return tmp_path


def test_freyberg_has_modflows_heads_and_budget(freyberg):
    study, heads = study_from(freyberg, JOB), flopy.utils.HeadFile(freyberg / "freyberg.hds").get_data()
    assert errors_beside(study, heads.reshape(1, -1)).max() < 1e-4
    assert budget_of(study)[0] == pytest.approx(FREYBERG_BUDGET, abs=1e-3 * 0.0695)


def test_freyberg_runs_from_its_shapefiles_too(tmp_path):
    study, centres, heads = freyberg_from_shapefiles(shared("data/freyberg"), tmp_path)
    budget, _ = budget_of(study)
    assert np.median(np.abs(heads_at(study, centres) - heads)) < 0.02 * np.ptp(heads)
    assert budget["river"] == pytest.approx(FREYBERG_BUDGET["riv"], abs=0.02 * 0.0695)
    assert sum(budget[f"Well{number}"] for number in range(1, 7)) == pytest.approx(FREYBERG_BUDGET["wel"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_three_layers_with_drains(tmp_path, variant):
    valley(tmp_path, variant)
    study, answers = study_from(tmp_path, JOB), np.load(ANSWERS)
    assert errors_beside(study, answers[variant]).max() < 1e-4
    expected = {ours: float(answers[f"{variant} {theirs}"]) for theirs, ours in TERMS.items()}
    assert budget_of(study)[0] == pytest.approx(expected, abs=1e-4 * expected["recharge"])


def test_three_layers_of_elements_agree_with_modflow_too(tmp_path):
    (study, centres, is_judged), answers = plain_valley(tmp_path), np.load(ANSWERS)
    heads, budget = np.array([heads_at(study, centres, layer) for layer in range(3)]), budget_of(study)[0]
    assert np.abs(heads - answers["plain"])[is_judged].max() < 0.02 * np.ptp(answers["plain"])
    found = [budget["recharge"], budget["brook"], budget["north"] + budget["south"]]
    assert found == pytest.approx(
        [float(answers[f"plain {name}"]) for name in ("RCH", "RIV", "DRN")], abs=0.02 * found[0]
    )


@pytest.mark.parametrize("variant", ["layers", "newton"])
def test_gradient_in_the_fields_and_the_packages(tmp_path, variant):
    valley(tmp_path, variant)
    study = study_from(
        tmp_path,
        JOB,
        "model.packages.brook={ factor.guess = 1, shift = { guess = 0, std = 0.3 } }",
        "model.packages.wel_0.factor.guess=1",
        "model.packages.chd_0.shift={ guess = 0, std = 1 }",
        "forcing={ std = 2e-4, length = { known = 900 } }",
        "observations={ sensors = 9, noise = 0.05, fluxes = { upper.noise = 20, drn_0.noise = 20, chd_0.noise = 20 } }",
        "truth.field=prior",
        "prior.std=0.3",
    )
    total = study.formulation.total()
    direction = total.space.white_noise(study.run.stream) * ~total.space.axes(study.formulation.statistics).any(axis=0)
    assert taylor_order(total.score_alone, 0.05 * direction, direction, 1e-5) == pytest.approx(2, abs=0.1)


def test_the_fitted_arrays_give_the_fitted_heads_in_modflow(freyberg):
    twin = (
        "truth.field=prior",
        "prior.std=0.4",
        "observations={ sensors = 15, noise = 0.05 }",
        "forcing.mean.known=1.6e-9",
    )
    (freyberg / "job.toml").write_text(JOB)
    result = run("invert", freyberg, *twin, "uncertainty.samples=2")
    k, active = np.loadtxt(freyberg / "out/k_estimate_layer_1.txt"), result.arrays["modflow/k"][0] > 0
    assert k == pytest.approx(result.arrays["modflow/k"][0]) and active.sum() == 705
    assert result.arrays["modflow/k_samples"].shape == (2, 1, 40, 20)
    with pytest.importorskip("rasterio").open(freyberg / "out/k.tif") as raster:
        assert raster.read(1) == pytest.approx(np.where(active, k, np.nan), rel=1e-5, nan_ok=True)
    if not MF6:
        pytest.skip("mf6 is not on the path")
    (freyberg / "freyberg.npf").write_text(
        "BEGIN GRIDDATA\nICELLTYPE\nCONSTANT 1\nK\nOPEN/CLOSE out/k_estimate_layer_1.txt\nEND GRIDDATA\n"
    )
    with pytest.importorskip("rasterio").open(freyberg / "out/head.tif") as raster:
        assert raster.read(1)[active] == pytest.approx(solved(freyberg, "freyberg")[0][0, active.ravel()], abs=5e-3)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("freyberg.nam", "  RCH6", "  EVT6 a.evt\n  sfr6 a.sfr\n  RCH6", r"freyberg.nam: parinv cannot use EVT, SFR"),
        ("freyberg.npf", "SAVE_FLOWS", "XT3D", r"freyberg.npf: parinv cannot follow the option XT3D"),
        ("freyberg.tdis", "NPER 1", "NPER 2", r"freyberg.tdis: its 2 stress periods are all steady"),
        ("freyberg.wel", "1 29 6 ", "1 12 6 ", r"freyberg.wel: .*outside the active cells, in the cell \(1, 12, 6\)"),
        ("freyberg.wel", "1 29 6 ", "1 92 6 ", r"freyberg.wel: an entry is outside the grid"),
        ("freyberg.npf", "1.4519e-04", "0", r"freyberg.npf: a conductivity is not above 0, in the cell \(1, 1, 1\)"),
        ("freyberg.dis", "CONSTANT 35.0", "CONSTANT high", r"mfsim.nam: FloPy cannot read it"),
        ("freyberg.nam", "freyberg.riv", "absent.riv", r"absent.riv: there is no such file"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(freyberg, file, old, new, message):
    (freyberg / file).write_text((freyberg / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        study_from(freyberg, JOB)


def test_a_changed_package_is_a_changed_job(freyberg):
    (freyberg / "job.toml").write_text(JOB)
    before = fingerprint(load_job(freyberg / "job.toml")[1])
    (freyberg / "freyberg.rch").write_text((freyberg / "freyberg.rch").read_text().replace("1.6000", "1.7000"))
    assert fingerprint(load_job(freyberg / "job.toml")[1]).changes_since(before) == ["the files of model.modflow"]


def test_a_well_where_its_layer_is_inactive_is_refused(tmp_path):
    grid = valley(tmp_path).modelgrid
    (tmp_path / "wells.csv").write_text(
        f"name,x,y,layer,head\nA,{grid.xcellcenters[1, 9]},{grid.ycellcenters[1, 9]},3,30\n"
    )
    with pytest.raises(InputError, match=r"wells.csv, line 2: layer 3 is inactive at well A"):
        study_from(tmp_path, JOB, "observations.file=wells.csv")
