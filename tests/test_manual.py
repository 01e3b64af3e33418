"""The manual's commands, snippets and links, and the starter jobs."""

import re
import runpy
import shlex
import signal
import sys
import tomllib
from pathlib import Path

import pytest
from support import ROOT, launch, parinv

from parinv import cli, interface, starters
from parinv.base import stack
from parinv.base.errors import InputError, ParinvError
from parinv.job import execute
from parinv.job.kinds import kind_of
from parinv.job.plan import Plan
from parinv.job.schema import SweepJob

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=[str(page.relative_to(ROOT)) for page in PAGES])
QUICK_FIELD = ["scenarios=8", "observations.sensors=12"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())


def run_here(words, monkeypatch):
    """A command of parinv or of a script, on one rank and in this process. A field gets a small mesh."""
    script = words[1] if words[0] == "python" else None
    arguments = words[2 if script else 1 :]
    if not arguments:  # a script that is no command line of parinv
        runpy.run_path(script, run_name="__main__")
        return
    if arguments[0] == "sweep":
        plan = Plan(request := execute.Request("sweep", Path(arguments[1])))
        assert not any(case.invalid for case in plan.checked(plan.numbers, request))
        return
    is_job = arguments[0] in ("invert", "simulate", "check")
    if mesh := is_job and tomllib.loads(Path(arguments[1]).read_text())["model"].get("mesh"):
        coarse = "model.mesh.size=500" if "outline" in mesh else "model.mesh.cells=[6,6]"
        settings = ["model.mesh.size=50000", "pumping.PW.radius=2"] if "radius" in mesh else [coarse, *QUICK_FIELD]
        if "loggers" in arguments[1]:
            settings = ["model.mesh.cells=[4,4]", "observations.sensors=4", "observations.duration=60"]
        arguments += [word for setting in settings for word in ("--set", setting)]
    if "--groups" in arguments:
        arguments[arguments.index("--groups") + 1] = "1"
    monkeypatch.setattr(sys, "argv", ["parinv", *arguments])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(script, run_name="__main__") if script else cli.main()
    assert not ended.value.code, words


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The pages share it, as a reader's checkout would: one page may open what an earlier one wrote."""
    folder = tmp_path_factory.mktemp("manual") / "checkout"
    folder.mkdir()
    for name in ("jobs", "examples", "parinv"):
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.fixture
def at_work(workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(execute, "report_of", lambda out: out)  # slow, and tested on its own


@every_page
def test_commands_and_snippets_run(page, at_work, monkeypatch):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"^(\w+=\S+ )?(\./run )?(mpiexec -n \d+ )?", "", line), comments=True)
        if words and (words[0] == "parinv" or (words[0] == "python" and not words[1].startswith("bench/"))):
            run_here(words, monkeypatch)
        else:  # benchmarks take minutes, and installations are tested below
            assert all((ROOT / word).exists() for word in words if re.match(r"(bench|jobs|tests)/", word)), line
    names = {"__name__": "snippet"}
    for snippet in blocks(page, "python"):
        if "Stored(" in snippet and not Path("aquifer/fit").exists():
            test_commands_and_snippets_run(ROOT / "docs" / "aquifer.md", at_work, monkeypatch)
        exec(snippet, names)


@every_page
def test_jobs_are_valid_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.setattr(Path, "is_file", lambda path: True)  # the files that they name are the reader's
    for document in map(tomllib.loads, blocks(page, "toml")):
        if kind := kind_of(document):
            kind.schema().model_validate(document)
        elif "sweep" in document:
            SweepJob.model_validate(document)
    for target, anchor in links(page):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


@every_page
def test_the_files_that_a_page_names_exist(page):
    for path in re.findall(r"`((?:bench|docs|examples|jobs|parinv|tests)/[^` ]*)", page.read_text()):
        assert list(ROOT.glob(path)), path


def test_every_page_and_picture_can_be_reached():
    linked = {(page.parent / target).resolve() for page in PAGES for target, _ in links(page) if target}
    pictures = list((ROOT / "docs" / "pictures").iterdir())
    assert {path.resolve() for path in (*PAGES[1:], *pictures)} <= linked
    assert {path.stem for path in pictures} == runpy.run_path(ROOT / "docs" / "draw_pictures.py")["PICTURES"].keys()
    assert max(path.stat().st_size for path in pictures) < 100_000


def test_the_job_reference_is_current():
    writer = runpy.run_path(ROOT / "docs" / "write_reference.py")
    assert writer["page"]() == writer["PAGE"].read_text()


def test_the_python_reference_has_every_public_name():
    listed = re.findall(r"`(\w+)", (ROOT / "docs" / "reference" / "python.md").read_text())
    assert not set(interface.__all__) - set(listed)


def test_every_starter_job_has_a_tutorial_and_replaces_no_file(tmp_path):
    commands = "".join(block for page in PAGES for block in blocks(page, "sh"))
    assert sorted(re.findall(r"parinv init ([\w-]+)", commands)) == starters.KINDS
    for kind in starters.KINDS:
        advice = starters.write(kind, tmp_path / kind).partition("with: ")[2]
        assert re.fullmatch(rf"(parinv|python .*model\.py) invert .*{kind}/job\.toml", advice)
        with pytest.raises(InputError, match="exists already"):
            starters.write(kind, tmp_path / kind)


def test_an_installed_wheel_needs_no_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    assert launch(*pip, "--target", tmp_path / "site", ROOT).returncode == 0
    installed = ["env", f"PYTHONPATH={tmp_path / 'site'}", tmp_path / "site" / "bin" / "parinv"]
    assert launch(*installed, "init", "equations", cwd=tmp_path).returncode == 0
    done = launch(*installed, "invert", "job.toml", "--set", "scenarios=200", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "results" / "job" / "report.html").exists()


def test_the_stack_is_named_and_a_broken_one_explained():
    assert re.search(r"^parinv \d.*^firedrake \d.*^petsc4py \d", parinv("--version").stdout, re.DOTALL | re.MULTILINE)
    with pytest.raises(ParinvError, match=r"libpetsc\.so.*firedrake-check"), stack.explained():
        raise ImportError("libpetsc.so: cannot open shared object file")
