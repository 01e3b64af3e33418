"""The layout that follows from the work, and what `check` expects of other ranks."""

import json
import sys

import pytest
from aquifers import TWIN, run, study_of
from hypothesis import given
from hypothesis import strategies as st
from in_time import cases, formulated
from support import ROOT, launch

from parinv.base.errors import InputError
from parinv.job import execute
from parinv.pde.plan import Size
from parinv.pde.work import Work
from parinv.problem.outlay import Allocation

GIB = 2**30
LARGE = Size(2, 500_000, 10**6)


def work_of(folder, *settings):
    [term] = study_of(folder, *TWIN, *settings).problem.terms
    return term.model.work(term)


def test_few_wells_leave_few_pieces_however_many_the_scenarios(tmp_path):
    (tmp_path / "wells.csv").write_text("x,y,h\n" + "".join(f"0.{n},0.5,0.5\n" for n in range(10, 26)))
    work = work_of(tmp_path, "scenarios=4096", "observations={ file = 'wells.csv', noise = 0.1 }")
    assert (work.pieces, work.solves) == (2, 8)


def test_mesh_ranks_take_over_when_the_groups_run_out_of_work():
    assert Work.of_solves(LARGE, "auto", 16).groups(256, 64 * GIB) <= 16
    assert Work(LARGE, "auto", 256, 1, 1).groups(256, 64 * GIB) > 16
    assert Work.of_solves(Size(2, 72, 169), "auto", 7).groups(32, GIB) == 32


@given(st.integers(1, 5000), st.integers(1, 3000), st.floats(0.5, 64))
def test_the_chosen_layout_has_room_if_any_has(ranks, solves, gibs):
    groups = Work.of_solves(LARGE, "direct", solves).groups(ranks, gibs * GIB)
    assert ranks % groups == 0
    assert LARGE.fits(ranks // groups, True, gibs * GIB) == LARGE.fits(ranks, True, gibs * GIB)


def test_more_ranks_do_not_shrink_the_mesh_that_one_must_build():
    with pytest.raises(InputError, match="which one rank must build"):
        Size(2, 5 * 10**7, 10**8).require_room(4096, True, 8 * GIB)


def test_a_ranks_matrix_must_have_indices():
    size = Size(3, 10**8, 1.4e8)
    with pytest.raises(InputError, match="32-bit"):
        size.require_room(1, False, 10**4 * GIB)
    size.require_room(2, False, 10**4 * GIB)


def test_check_expects_scenarios_to_divide_until_they_run_out():
    study = execute.study_of(ROOT / "parinv/starters/equations/job.toml", "scenarios=256")
    some, many = (study.check(Allocation(ranks)).summary for ranks in (4, 4096))
    assert some["expected"]["layout"] == "4×1"
    assert some["seconds_per_evaluation"] / 4 < some["expected"]["seconds_per_evaluation"]
    assert many["expected"]["efficiency"] < 32 / 4096
    assert 1 <= many["expected"]["worthwhile_ranks"] <= 64


def test_check_names_the_layout_and_the_memory_on_other_ranks(tmp_path):
    result = run("check", tmp_path, *TWIN, "resources.ranks=8", "resources.memory_per_rank=2G")
    assert result.summary["expected"]["layout"] == "8×1"
    assert any("On 8 rank(s) with 2.0 GiB each, expect the layout 8×1" in each for each in result.findings)


def test_the_groups_and_the_memory_of_other_ranks_do_not_bind_the_check(tmp_path):
    result = run("check", tmp_path, *TWIN, "resources={ ranks = 8, groups = 2, memory_per_rank = '100M' }")
    assert (result.summary["expected"]["layout"], result.summary["solver"]) == ("2×4", "direct")
    assert any("which is too much" in each for each in result.findings)
    with pytest.raises(InputError, match=r"job\.toml: resources\.ranks = 8 cannot form 3 groups"):
        run("check", tmp_path, *TWIN, "resources={ ranks = 8, groups = 3 }", out="other")


def test_multigrid_is_only_for_a_factor_with_no_room_and_is_explained(tmp_path, monkeypatch):
    assert Size(2, 2000, 4000).fits(1, True, 600 * 2**20) and not LARGE.fits(1, True, 4 * GIB)
    monkeypatch.setattr(Size, "fits", lambda *_, **__: False)
    assert any("The solver is multigrid, since" in each for each in study_of(tmp_path, *TWIN).check().findings)


def test_groups_divide_the_memory_of_an_aquifers_shifts_but_not_that_of_a_chain():
    [aquifer], [plume] = (formulated(cases()[name]).simulators for name in ("loggers", "plume"))
    shifts = [len(each.recorder(each.loggers, each.forms.forcing).shifts) for each in (aquifer, plume)]
    assert [aquifer._size_on(groups, 1).factors for groups in (1, 64)] == [shifts[0], 1]
    assert [plume._size_on(groups, 1).factors for groups in (1, 64)] == [shifts[1]] * 2


def test_groups_compile_a_kernel_once(tmp_path):
    compiler = tmp_path / "gcc"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *.c\\ *|*.c) echo >> {tmp_path}/calls;; esac\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    places = [f"PYOP2_CACHE_DIR={tmp_path}/cache", f"OMPI_CC={compiler}"]
    done = launch("env", *places, sys.executable, __file__, ranks=2)
    assert (done.stdout.count("7"), (tmp_path / "calls").read_text()) == (2, "\n"), done.stderr


if __name__ == "__main__":
    from mpi4py import MPI
    from pyop2 import compilation

    from parinv.pde.kernel_cache import share_kernels

    share_kernels(MPI.COMM_WORLD)
    print(json.dumps(compilation.load("int f(void) { return 7; }", "c", comm=MPI.COMM_SELF).f()))
