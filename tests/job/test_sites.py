"""What differs from one machine to the next: memory limits, processors, libraries and networks."""

import sys
from types import SimpleNamespace

import pytest
from aquifers import TWIN, as_options, job_in, run, study_of
from support import launch

from parinv.base import stack
from parinv.base.memory import cgroup_limits
from parinv.base.progress import Progress
from parinv.job import launch as launching

STEP = "system.slice/slurmstepd.scope/job_7/step_0"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (f"0::/{STEP}/user/task_0", {f"{STEP}/user/task_0/memory.max": "max", f"{STEP}/memory.max": 4096}),
        ("0::/", {"memory.max": 4096, "other/memory.max": 1}),
        (
            "9:cpuset:/other\n8:memory:/slurm/job_7/task_0\n0::/",
            {
                "memory/slurm/job_7/task_0/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 4096,
                "memory/other/memory.limit_in_bytes": 1,
            },
        ),
        ("8:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4096}),
    ],
    ids=["slurm", "container", "slurm on version 1", "container on version 1"],
)
def test_the_tightest_control_group_counts(tmp_path, membership, files):
    assert cgroup_limits(tmp_path) == []
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": v for n, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(cgroup_limits(tmp_path)) == 4096


def test_firedrakes_kernels_are_cached_by_processor(tmp_path, monkeypatch):
    study_of(tmp_path, *TWIN)
    from firedrake import parameters
    from pyop2.compilation import make_so, sniff_compiler
    from pyop2.configuration import configuration
    from pyop2.mpi import COMM_SELF

    from parinv.pde.kernel_cache import share_kernels

    assert "-DPARINV_PROCESSOR_" in configuration["cflags"]

    def cached_for(*processors):
        monkeypatch.setitem(parameters["pyop2_options"], "cflags", "")
        share_kernels(SimpleNamespace(allgather=lambda _: processors))
        comm = COMM_SELF.Dup()  # a new one, which has not yet seen where the cache is
        make_so(sniff_compiler("mpicc", comm)(), "int f(void) { return 1; }", "c", comm)
        return len(list((tmp_path / "cache").rglob("*.so")))

    monkeypatch.setitem(configuration, "cache_dir", str(tmp_path / "cache"))
    assert [cached_for(*each) for each in (["one"], ["other"], ["one", "one"], ["one", "other"])] == [1, 2, 2, 3]
    assert "-march=" in configuration["cflags"]


def test_a_missing_slepc4py_is_named(tmp_path):
    script = "import sys; sys.modules['slepc4py'] = None; from parinv.cli import main; main()"
    done = launch(sys.executable, "-c", script, "check", job_in(tmp_path), *as_options(*TWIN), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "do not load (import of slepc4py halted" in done.stderr


def test_an_untested_firedrake_is_named(tmp_path, monkeypatch):
    assert stack.doubt() == ""
    said, installed = [], stack.versions()
    monkeypatch.setattr(stack, "versions", lambda: installed | {"firedrake": "2025.4.2"})
    monkeypatch.setattr(Progress, "say", lambda _, line: said.append(line))
    run("simulate", tmp_path, *TWIN)
    assert sum("This is Firedrake 2025.4.2, and parinv is tested with" in line for line in said) == 1


def test_ranks_on_one_machine_print_no_warnings(tmp_path):
    command = "mpiexec", "-n", 2, sys.executable, "-m", "parinv", "check", "absent.toml"
    done = launch("env", "-u", "OMPI_MCA_btl", *command, cwd=tmp_path)
    assert done.stderr.startswith("parinv: absent.toml")
    assert "tcp" not in done.stderr


@pytest.mark.parametrize(
    "other", [{"OMPI_COMM_WORLD_SIZE": "4"}, {"SLURM_JOB_ID": "7"}, {"PBS_JOBID": "7"}, {"OMPI_MCA_btl": "self,tcp"}]
)
def test_no_network_is_ruled_out_on_a_cluster(monkeypatch, other):
    given = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"} | other
    monkeypatch.setattr(launching, "os", SimpleNamespace(environ=dict(given)))
    launching.skip_network_on_one_machine()
    assert launching.os.environ == given
