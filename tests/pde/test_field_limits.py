"""What a field job refuses: sizes past its memory and keys without effect. And scores with cusps."""

import numpy as np
import pytest
from aquifers import TWIN, job_in, study_of
from support import ROOT, taylor_order

from parinv.base.errors import InputError
from parinv.inference.optimiser import petsc_options
from parinv.job import execute
from parinv.job.load import load_job
from parinv.pde import geometry
from parinv.pde.algebra import OutOfMemory
from parinv.scores import Hybrid, Variogram

STALLS = ROOT / "tests" / "faults" / "variogram-half-stalls" / "job.toml"


def test_a_mesh_past_the_memory_is_refused_before_it_is_built(tmp_path, monkeypatch):
    monkeypatch.delattr(geometry, "box")
    with pytest.raises(InputError, match=r"model\.mesh: 196,028,001 unknowns .* GiB of memory"):
        study_of(tmp_path, "model.mesh.cells=[7000,7000]", 'resources.memory_per_rank="64G"')


@pytest.mark.parametrize(
    "settings",
    [("observations.sensors=10000",), ("scenarios=5000000", "score.kind=energy")],
)
def test_wells_past_the_memory_are_refused(tmp_path, settings):
    study = study_of(tmp_path, TWIN[0], *settings, 'resources.memory_per_rank="8G"')
    for command in (study.invert, study.check):
        with pytest.raises(InputError, match=r"observations: .* GiB of memory"):
            command()


def test_mumps_out_of_memory_is_no_bad_trial_point(tmp_path):
    options = {"pde_pc_factor_mat_solver_type": "mumps", "pde_mat_mumps_icntl_23": 1}
    with petsc_options(options, {}), pytest.raises(OutOfMemory, match="MUMPS ran out of memory"):
        study_of(tmp_path, *TWIN, "model.mesh.cells=[50,50]").invert()


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (["forcing.smoothness=2.5"], "forcing.smoothness"),
        (["forcing={ length = 0.3 }"], "forcing.length"),
        (["forcing={ kernel = 'exponential', nugget = 1 }"], "forcing.kernel"),
        (["prior.measured_error=0.3"], "prior.measured_error"),
        (["observations.columns.x=east"], "observations.columns"),
        (["observations.noise_floor=0.1", "score.kind=energy"], "observations.noise_floor"),
        (["uncertainty={ enabled = false, samples = 3 }"], "uncertainty.samples"),
        (["uncertainty={ enabled = false, max_rank = 9 }"], "uncertainty.max_rank"),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, settings, key):
    with pytest.raises(InputError, match=f"{key} has no effect"):
        load_job(job_in(tmp_path), settings)


@pytest.mark.parametrize("settings", [("seed=1",), ("seed=2", "score.kind=hybrid", "score.p=0.25")])
def test_a_variogram_of_low_order_converges(settings):
    assert execute.study_of(STALLS, *settings).invert().summary["status"] == "converged"


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize("p", [0.5, 1])
def test_a_smoothed_variogram_has_a_gradient_where_outputs_cross(p, fair):
    generator = np.random.default_rng(0)
    observed, members, direction = generator.normal(size=(3, 6, 5))
    members[:, 1], observed[0, 2] = members[:, 0], np.nan
    for score in (Variogram(observed, p, fair=fair), Hybrid(observed, p=p, fair=fair)):
        assert taylor_order(score.smoothed(), members, direction, step=1e-3) == pytest.approx(2, abs=0.1)
