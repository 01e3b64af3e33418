import sys

import pytest
from support import launch

from parinv.base import native
from parinv.base.errors import ParinvError


def test_ranks_that_compile_at_once_share_one_library(tmp_path):
    script = "from parinv.base.native import load_library; print(load_library('int f(void) { return 7; }').f())"
    done = launch("env", f"PARINV_CACHE={tmp_path}", sys.executable, "-c", script, ranks=3)
    assert done.stdout.count("7") == 3, done.stderr
    assert sorted(path.suffix for path in (tmp_path / "kernels").iterdir()) == [".c", ".lock", ".so"]


def test_another_processor_gets_its_own_library(tmp_path, monkeypatch):
    monkeypatch.setenv("PARINV_CACHE", str(tmp_path))
    for processor in ("one", "other", "one"):
        monkeypatch.setattr(native, "target_macros", lambda processor=processor: processor)
        assert native.load_library.__wrapped__("int f(void) { return 8; }").f() == 8
    assert len(list(tmp_path.glob("kernels/*.so"))) == 2


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PARINV_CACHE", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ParinvError, match="no-such-compiler"):
        native.load_library("int f(void) { return 9; }")
