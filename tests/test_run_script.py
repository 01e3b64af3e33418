"""./run, with stand-ins for the slow installers."""

import os
import signal
import subprocess

import pytest
from support import ENVIRONMENT, ROOT

# Makes a prefix whose Python accepts any pip command. It waits for the file `go`.
MICROMAMBA = """#!/bin/bash
while [ "$1" != --prefix ]; do shift; done
until [ -e go ]; do sleep 0.02; done
mkdir -p "$2/bin" "$2/etc/conda/activate.d"
touch "$2/etc/conda/activate.d/none.sh"
ln -s "$(type -P true)" "$2/bin/python"
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "micromamba").write_text(MICROMAMBA)
    (tmp_path / "micromamba").chmod(0o755)
    environment = ENVIRONMENT | {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}", "PARINV_CACHE": str(tmp_path / "cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda *command: subprocess.Popen(
        [ROOT / "run", *command], cwd=tmp_path, env=environment, start_new_session=True, **pipes
    )


def until_building(child):
    assert any("building" in line for line in child.stderr)


def test_an_interrupted_build_starts_afresh_and_two_at_once_build_once(start, tmp_path):
    interrupted = start("true")
    until_building(interrupted)
    os.killpg(interrupted.pid, signal.SIGKILL)
    interrupted.communicate()
    first = start("echo", "first")
    until_building(first)
    second = start("echo", "second")
    assert "waiting for another build" in second.stderr.readline()
    (tmp_path / "go").touch()
    assert [child.communicate(timeout=60)[0] for child in (first, second)] == ["first\n", "second\n"]
    assert len(list((tmp_path / "cache").glob("env-*/ready"))) == 1
    assert start("true").communicate() == ("", "")


def test_it_runs_its_own_checkout_and_passes_status_and_signals(start, tmp_path):
    (tmp_path / "go").touch()
    child = start("sh", "-c", 'echo "$PYTHONPATH"; exit 7')
    assert (child.communicate()[0].strip().split(":")[0], child.returncode) == (str(ROOT), 7)
    child = start("sh", "-c", "echo; exec sleep 60")
    child.stdout.readline()
    child.terminate()
    child.communicate(timeout=20)
    assert child.returncode == -signal.SIGTERM
