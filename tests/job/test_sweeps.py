import sys
import tomllib

import decay
import pandas as pd
import pytest
from aquifers import JOB, TWIN, job_in
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import launch, summary

from parinv.base.errors import InputError
from parinv.base.progress import Progress
from parinv.job.execute import Request
from parinv.job.load import as_setting
from parinv.job.sweep import sweep

SWEEP = """
[sweep]
seeds = 2
cases = [
    { label = "slow", truth.rate = 0.5 },
    { label = "mistyped", scenarios = -1 },
    { label = "unsolvable", model.rates.y = "push - rate*sqrt(y - 5)" },
]
product = { observations.batches = [10, 20] }
"""


def in_process(folder, *settings):
    status = sweep(Request("sweep", folder / "job.toml", folder / "out", settings), MPI.COMM_SELF, Progress(False))
    return status, pd.read_csv(folder / "out" / "sweep.csv")


def test_failures_are_recorded_and_a_rerun_does_only_what_is_missing(tmp_path):
    job_in(tmp_path, decay.JOB + SWEEP)
    status, table = in_process(tmp_path)
    assert status == 1
    assert table["status"].tolist() == ["converged"] * 4 + ["failed"] * 8
    assert table["seed"].tolist() == [1, 2] * 6
    assert table["parameters.rate"][:4].tolist() == pytest.approx([0.5] * 4, abs=0.1)
    assert "scenarios = -1" in table["error"][4]
    assert "no solution" in table["error"][8]

    def written():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("cases/*/result.h5")}

    before = written()
    assert len(in_process(tmp_path, "sweep.seeds=3")[1]) == 18
    assert before.items() < written().items()
    assert len(written()) == 6


def test_cases_that_differ_only_in_how_they_are_solved_all_run(tmp_path):
    job_in(tmp_path, JOB + '[sweep]\nproduct = { solver.path = ["scenarios", "reciprocity"] }')
    assert in_process(tmp_path, *TWIN)[1]["path"].tolist() == ["scenarios", "reciprocity"]


def test_a_varied_start_does_not_hide_the_estimate(tmp_path):
    job_in(tmp_path, decay.JOB + "[sweep]\nproduct = { parameters.rate = [{ start = 3, bounds = [0.2, 4] }] }")
    table = in_process(tmp_path)[1]
    assert table["parameters.rate"][0] == pytest.approx(1, abs=0.2)
    assert table["parameters.rate.start"][0] == 3


def test_cases_keep_within_the_sweeps_memory_and_a_mistyped_plot_is_named(tmp_path):
    (tmp_path / "aquifer.toml").write_text(JOB)
    job_in(
        tmp_path, 'resources.memory_per_rank = "300"\n[sweep]\njob = "aquifer.toml"\nplot = { x = "sed", y = ["rmse"] }'
    )
    assert "which has 0.3 GiB" in in_process(tmp_path, *TWIN)[1]["error"].item()
    assert any("sweep.plot names 'sed'" in each for each in summary(tmp_path / "out")["findings"])


def test_a_case_that_ran_out_of_iterations_goes_on_when_given_more(tmp_path):
    job_in(tmp_path, JOB + "[sweep]\nseeds = 1")

    def outcome(limit):
        [case] = in_process(tmp_path, *TWIN, f"optimiser.max_iterations={limit}")[1].itertuples()
        return case.status, (tmp_path / "out" / case.folder / "result.h5").stat().st_mtime_ns

    limited = outcome(2)
    assert limited[0] == "iteration limit"
    assert outcome(2) == limited
    assert outcome(200)[0] == "converged"


IN_STEPS = """
import sys
from parinv import cli
arguments, sys.argv[1:] = sys.argv[1:], []
for step in (["--bundle", "1/6"], ["--case", "3"], ["--gather"]):
    cli.app([*arguments, *step], standalone_mode=False)
cli.app(arguments)
"""


@pytest.mark.parametrize(
    ("ranks", "team", "program"), [(3, 1, ["-m", "parinv"]), (4, 2, ["-c", IN_STEPS])], ids=["3", "4"]
)
def test_teams_of_ranks_give_what_one_rank_gives(tmp_path, ranks, team, program):
    job = job_in(tmp_path, decay.JOB + SWEEP)
    options = "--out", tmp_path / "teams", "--set", f"sweep.ranks_per_case={team}"
    done = launch(sys.executable, *program, "sweep", job, *options, ranks=ranks)
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("): converged") == 4
    assert summary(tmp_path / "teams")["cases"] == {"failed": 8, "converged": 4}
    together, alone = pd.read_csv(tmp_path / "teams" / "sweep.csv"), in_process(tmp_path)[1]
    assert together["parameters.rate"].tolist() == pytest.approx(alone["parameters.rate"].tolist(), nan_ok=True)


def test_a_sweep_over_another_job_shows_its_cases_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job_in(tmp_path, decay.JOB)
    (tmp_path / "study.toml").write_text('[sweep]\njob = "job.toml"\nseeds = 2\nfigures = ["score"]')
    assert sweep(Request("sweep", tmp_path / "study.toml"), MPI.COMM_SELF, Progress(False)) == 0
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["study-sweep"]
    assert (tmp_path / "results" / "study-sweep" / "report.html").read_text().count("<img") == 3


def test_a_sweep_is_not_bound_by_the_time_limit_of_the_job_that_it_varies(tmp_path):
    (tmp_path / "one.toml").write_text(decay.JOB + "[resources]\nwall_time = 0.001")
    job_in(tmp_path, '[sweep]\njob = "one.toml"\nseeds = 1\n[resources]\nwall_time = 3600')
    assert in_process(tmp_path)[0] == 0
    assert in_process(tmp_path, "sweep.seeds=2", "resources.wall_time=1e-6")[0] == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("product = { scenario = [1, 2] }", "unknown key scenario"),
        ("product = { scenarios = 3 }", "must be a list"),
        ("seeds = 100000\nproduct = { scenarios = [1, 2] }", "limit"),
    ],
)
def test_a_sweep_that_is_wrong_throughout_is_refused(tmp_path, table, message):
    job_in(tmp_path, f"{decay.JOB}[sweep]\n{table}")
    with pytest.raises(InputError, match=message):
        in_process(tmp_path)


def test_a_sweep_into_a_fits_folder_is_refused_with_advice_that_it_can_take(tmp_path):
    job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 1")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "checkpoint.h5").touch()
    with pytest.raises(InputError, match=r"earlier results; choose another --out$"):
        in_process(tmp_path)


scalars = st.booleans() | st.integers(-(2**60), 2**60) | st.floats(allow_nan=False) | st.text('a"\\\né=,[')


@given(
    st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a. "), inner, max_size=3)
    )
)
def test_a_case_reaches_its_job_unchanged(value):
    assert tomllib.loads(as_setting("key", value)) == {"key": value}
