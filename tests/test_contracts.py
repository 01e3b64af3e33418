"""Promises about the package as a whole."""

import ast
import ctypes
from collections import Counter

import jinja2
import numpy as np
from support import ROOT

import parinv as pv

SOURCES = {path: path.read_text() for path in (ROOT / "parinv").rglob("*.py")}
NODES = [node for text in SOURCES.values() for node in ast.walk(ast.parse(text))]


def test_no_class_name_stands_twice():
    names = Counter(node.name for node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_jobs_are_a_thin_layer():
    lines = {path: text.count("\n") for path, text in SOURCES.items()}
    assert sum(count for path, count in lines.items() if ROOT / "parinv/job" in path.parents) <= 0.3 * sum(
        lines.values()
    )


def test_every_note_has_its_wording_and_every_wording_its_note():
    macros = {
        f"{path.stem}.{macro.name}": {argument.name for argument in macro.args}
        for path in (ROOT / "parinv/report/wording").glob("*.jinja")
        for macro in jinja2.Environment().parse(path.read_text()).find_all(jinja2.nodes.Macro)
        if not macro.name.startswith("_")
    }
    used = set()
    for call in (node for node in NODES if isinstance(node, ast.Call) and node.args):
        function, name = getattr(call.func, "attr", getattr(call.func, "id", "")), getattr(call.args[0], "value", "")
        if function in ("note", "lead", "say", "Note") and isinstance(name, str) and " " not in name and "." in name:
            facts = {each.arg for each in call.keywords if each.arg not in (None, "leads")}
            assert facts <= macros[name], name
            used.add(name)
    assert used == macros.keys()


def test_the_library_leaves_the_allocator_alone(monkeypatch):
    opened = []
    monkeypatch.setattr(ctypes, "CDLL", opened.append)
    pv.scores.Energy([1.0])(np.array([[0.0], [2.0]]))
    assert opened == []


def test_every_public_name_teaches():
    for name in dir(pv):
        assert len(getattr(pv, name).__doc__ or "") > 15, name
