"""Field jobs from their files to their results."""

import meshio
import numpy as np
import pandas as pd
import pytest
from aquifers import JOB, TWIN, job_in, run, study_of, write_gmsh
from support import data_of, summary

from parinv.base.errors import InputError, SolveError
from parinv.data.well_settings import WellColumns
from parinv.data.wells import read_wells
from parinv.job.load import load_job
from parinv.pde.profiles import profile, read_samples
from parinv.pde.settings import FieldFile
from parinv.stored import Stored

WELLS = "name,x,y,spring,autumn\n=A1,0.7,0.2,0.31,0.25\nB,0,0.5,0.5,\nC,1,1,1.02,0.97\nD,0.3,0.8,0.8,0.85\n"


def test_a_twin_experiment_improves_on_the_prior(tmp_path):
    settings = ('truth.field="sin(5*x) - y"', "observations={ sensors = 80, noise = 0.002 }", "scenarios=64")
    run("invert", tmp_path, *settings, "model.mesh.cells=[10,10]")
    found = summary(tmp_path / "out")
    assert found["status"] == "converged"
    assert found["objective"] < found["initial_objective"]
    assert found["rmse"] < 0.7 * found["prior_rmse"]
    stored, mesh = Stored(tmp_path / "out"), meshio.read(tmp_path / "out" / "field.xdmf")
    x, y = mesh.points.T
    assert mesh.point_data["truth"] == pytest.approx(np.sin(5 * x) - y)
    assert (stored.summary, stored.job["scenarios"]) == (found, 64)


def test_invert_reads_what_simulate_writes(tmp_path):
    settings = (*TWIN, "observations.surveys=2")
    run("simulate", tmp_path, *settings, out="data")
    assert list(pd.read_csv(tmp_path / "data" / "observations.csv")) == ["x", "y", "head_1", "head_2"]
    from_file = run("invert", tmp_path, TWIN[0], "observations.file=data/observations.csv").summary
    twin = run("invert", tmp_path, *settings, out="twin").summary
    assert (from_file["objective"], from_file["rmse"]) == (twin["objective"], twin["rmse"])


def test_predictions_keep_the_wells_order_and_fill_the_blanks(tmp_path):
    (tmp_path / "wells.csv").write_text(WELLS)
    (tmp_path / "new.csv").write_text("Well,X,Y\nN,0.7,0.2\n")
    run("invert", tmp_path, "observations.file=wells.csv", "predictions.file=new.csv")
    table = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert table["name"].tolist() == ["'=A1", "B", "C", "D", "N"] * 2
    assert table["observed"].isna().tolist() == [False] * 4 + [True] + [False, True, False, False, True]
    assert table["predicted"][4] == pytest.approx(table["predicted"][0])
    assert table["predicted"][2] == pytest.approx(1)  # on the boundary where the head is fixed
    assert table["predicted_std"][1] < table["predicted_std"][6] <= table["ensemble_std"][6]


def test_overwriting_replaces_results_and_spares_the_users_files(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "observations.csv").write_text(WELLS)
    for _ in range(2):
        run("simulate", tmp_path, *TWIN, overwrite=True)
    assert (out / "observations.csv").read_text() == WELLS
    assert sorted(path.name for path in out.glob("*.csv")) == ["budget.csv", "observations-2.csv", "observations.csv"]


def test_a_job_with_only_a_model_is_checked(tmp_path):
    job_in(tmp_path, '[model]\nkind = "darcy"\nmesh = { cells = [4, 4] }\nhead = { top = 1, bottom = 0 }\n')
    assert run("check", tmp_path).exit_status == 0
    assert run("check", tmp_path, "model.head={ top = 1 }", out="still").exit_status == 0
    with pytest.raises(InputError, match="nothing to fit"):
        run("invert", tmp_path, out="fit")


def test_no_prior_mean_is_asked_for_where_none_is_used(tmp_path):
    job_in(tmp_path, '[model]\nkind="darcy"\nmesh={ cells=[4, 4], to=[9e3, 9e3] }\nhead={ top=620, bottom=600 }')
    checked = run("check", tmp_path)
    assert (checked.exit_status, "prior.mean is left out" in checked.findings[-1]) == (0, True)
    made = run("simulate", tmp_path, "truth.field=-7", out="made").tables["observations"]
    assert made["head"].tolist() == pytest.approx((600 + made["y"] / 450).tolist())


def test_a_model_without_randomness_has_no_automatic_weight(tmp_path):
    with pytest.raises(SolveError, match=r"give score\.weight"):
        run("invert", tmp_path, *TWIN, "forcing={}", "observations.noise=0", "score.kind=variogram")


def test_a_mean_that_is_left_out_is_derived_in_any_units(tmp_path):
    real = ("model.mesh.to=[9000,9000]", "model.head={ top = 620, bottom = 600 }", "model.inflow={}", "scenarios=64")
    real += ("forcing={ std = 1e-9, length = 3000 }", "observations={ noise = 0.05 }")
    run("simulate", tmp_path, *real, "truth.field=-7", "observations.sensors=40", "observations.surveys=10")
    study = study_of(tmp_path, *real, "prior={}", "observations.file=out/observations.csv")
    assert study.prior.mean == pytest.approx(-7, abs=0.25)
    assert np.linalg.norm(study.prior.colour(np.eye(49)).mean(axis=1)) == pytest.approx(3, abs=0.2)  # and is loose


def test_gridded_files_are_interpolated(tmp_path):
    points = np.array([[0.6, 1.2], [1.4, 0.7], [0.0, 0.0]])
    expected = [0.6 + 2.4, 1.4 + 1.4, 0.5 + 1.0]
    (tmp_path / "f.asc").write_text("NCOLS 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n3.5 4.5\n1.5 2.5\n")
    rows = [(x, y, x + 2 * y) for x, y in ((1.5, 0.5), (0.5, 0.5), (0.5, 1.5), (1.5, 1.5))]
    pd.DataFrame(rows, columns=["x", "y", "ln_k"]).to_csv(tmp_path / "grid.csv", index=False)
    scattered = pd.DataFrame([*rows, (1.0, 0.9, 2.8)], columns=["x", "y", "K"])
    scattered.assign(K=np.exp(scattered["K"])).to_csv(tmp_path / "scattered.csv", index=False)
    for name in ("f.asc", "grid.csv", "scattered.csv"):
        field = profile(FieldFile(file=tmp_path / name), "xy", "field")
        assert field(points) == pytest.approx(expected)
        with pytest.raises(InputError, match="the mesh reaches"):
            field(np.array([[9.0, 1.0]]))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("forcing.lenght=1", "unknown key forcing.lenght; did you mean length"),
        ("model.mesh.cels=[2,2]", "unknown key model.mesh.cels; did you mean cells"),
        ("model.mesh.cells=[0,2]", r"model.mesh.cells\[1\] = 0"),
        ("model.mesh.cells=[100000,100000]", "GiB of memory"),
        ("model.mesh=absent.msh", "no file .*absent.msh"),
        ("model.mesh=job.toml", "cannot be read as a Gmsh mesh"),
        ("model.kind=heat", "model.kind must be one of"),
        ("model.head={}", "at least one boundary"),
        ("model.head.north=1", r"model.head.north: the mesh has no boundary 'north'; it has left \(1\)"),
        ("model.head.2=1", "model.inflow.right: that boundary is given as model.head.2 already"),
        ("model.head.top=log(x)", "model.head.top.*no finite value at"),
        ("model.head.top=z", "unknown name 'z'"),
        ("forcing.length=[1,1,1]", "forcing.length: the mesh has 2 dimensions"),
        ("forcing.std=-1", "forcing.std = -1"),
        ("forcing.std={ guess = -1 }", "forcing.std: it must be greater than 0"),
        ("forcing.std={ guess = 1, std = 1 }", "forcing.std: it cannot be negative, so give a factor"),
        ("forcing.std={ gues = 1 }", "unknown key forcing.std.gues; did you mean guess"),
        ("forcing.mean={ guess = 0 }", "forcing.mean: a guess of 0 needs a std"),
        ("prior.std={ known = [1, 2] }", "prior.std: one number is needed"),
        ("observations.noise={ W9 = 0.1 }", "observations.noise.W9: there is no such well"),
        ("prior.gamma=1", "gamma and delta go together"),
        ("prior.theta=[[1,2],[2,1]]", "positive definite"),
        ("score.weights=[[1,2],[3]]", "square matrix"),
        ("scenarios=true", "scenarios = True"),
        ("observations.noise=nan", "observations.noise"),
        ("scenarios", "dotted.key=VALUE"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        run("invert", tmp_path, *TWIN, setting)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WELLS + "Far,1.01,0.5,1,1\n", r"wells.csv, line 6: well Far at \(1.01, 0.5\) is outside"),
        (WELLS.replace("0.85", "dry"), "wells.csv, line 5, column 'autumn': 'dry' is not a number"),
        (WELLS.replace("0.85", "-9999"), "line 5, column 'autumn'.*leave the cell blank"),
        (WELLS.replace("0.7,", ","), "line 2, column 'x'.*blank"),
        (WELLS.replace("x,y", "east,north"), "observations.columns"),
        ("x,y,head,depth\n0.5,0.5,0.4,30\n", "'depth' may or may not be a survey"),
    ],
)
def test_a_bad_table_of_wells_is_named(tmp_path, text, message):
    (tmp_path / "wells.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run("invert", tmp_path, "observations.file=wells.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Nr,Bore,x,y,spring,autumn,Remarks\n1,A,0,0,0.5,0.7,silted\n2,B,1,0,0.25,,\n",
        "spring,autumn,y,x,name\n0.5,0.7,0,0,A\n0.25,,0,1,B\n",
    ],
)
def test_surveys_are_told_from_labels_and_remarks(tmp_path, text):
    (tmp_path / "wells.csv").write_text(text)
    wells = read_wells(tmp_path / "wells.csv", WellColumns(), 2)
    assert wells.surveys == ["spring", "autumn"]
    assert np.nan_to_num(wells.readings).tolist() == [[0.5, 0.25], [0.7, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,Ground level (m),spring\n0,0,120,100", r"'Ground level \(m\)' may or may not .* \[\"spring\"\]"),
        ("x,y,Tiefe,Mai,Juni\n" + "\n".join(f"{x},0,30,10{x},10{x}.5" for x in range(5)), "'Tiefe' may or may not"),
    ],
)
def test_what_may_be_no_survey_is_not_fitted(tmp_path, text, message):
    (tmp_path / "wells.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_wells(tmp_path / "wells.csv", WellColumns(), 2)


def test_permeabilities_are_never_taken_for_their_logarithms(tmp_path):
    def measured(title):
        (tmp_path / "k.csv").write_text(f"Bore,x,y,{title},Remarks\nA,0,0,20,slug test")
        return read_samples(FieldFile.model_construct(file=tmp_path / "k.csv"), "xy", permeabilities=True)[1][0]

    for title in ("kf [m/s]", "K_h", "Hydraulic conductivity (m/d)"):
        assert measured(title) == pytest.approx(np.log(20))
    assert measured("ln_k") == measured("ln(transmissivity)") == 20
    for title, message in {"T": "k or ln k", "logK": "base 10", "k (log10)": "base 10"}.items():
        with pytest.raises(InputError, match=message):
            measured(title)
    for setting, message in {"prior.mean=100": "this is ln k", "prior.range=0.001": "the mesh's units"}.items():
        with pytest.raises(InputError, match=message):
            study_of(tmp_path, setting)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kind =\u00a0'darcy'", "no-break"),
        ("kind = “darcy”", "straight quotes"),
        ('mesh = "C:\\Users\\a.msh"', "write paths with /"),
        ("head = { top = 0,5 }", "decimals with a point"),
        ("kind = darcy", "in quotes"),
        ("kind = 'darcey'", "not 'darcey'"),
    ],
)
def test_a_slip_in_a_job_file_is_named(tmp_path, line, message):
    (tmp_path / "job.toml").write_text(f"[model]\n{line}\n")
    with pytest.raises(InputError, match=message):
        load_job(tmp_path / "job.toml")


def test_columns_can_be_mapped(tmp_path):
    (tmp_path / "wells.csv").write_text("Bore,Depth,North,East,Level\nK7,30,0.2,0.7,0.4\n")
    columns = 'observations.columns={ x = "east", y = "north", head = "level" }'
    study = study_of(tmp_path, "observations.file=wells.csv", columns)
    wells = data_of(study)
    assert (wells.names, wells.points.tolist(), wells.readings.tolist()) == (["K7"], [[0.7, 0.2]], [[0.4]])


def test_a_truncated_mesh_is_refused(tmp_path):
    mesh = write_gmsh(tmp_path / "square.msh")
    mesh.write_text(mesh.read_text()[:-300])
    job_in(tmp_path, JOB.replace("{ cells = [6, 6] }", '"square.msh"'))
    with pytest.raises(InputError, match=r"square\.msh"):
        run("check", tmp_path)
