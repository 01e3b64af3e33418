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
    paths = (ROOT / "parinv/report/wording").glob("*.jinja")
    trees = {path.stem: jinja2.Environment().parse(path.read_text()) for path in paths}
    macros = {
        f"{file}.{macro.name}": {argument.name for argument in macro.args}
        for file, tree in trees.items()
        for macro in tree.find_all(jinja2.nodes.Macro)
    }
    for call in (node for node in NODES if isinstance(node, ast.Call) and node.args):
        function, name = getattr(call.func, "attr", getattr(call.func, "id", "")), getattr(call.args[0], "value", "")
        if function in ("note", "lead", "say", "Note") and isinstance(name, str) and name and " " not in name:
            assert {each.arg for each in call.keywords} - {None, "leads"} <= macros[name], name
    noted = {node.value for node in NODES if isinstance(node, ast.Constant)}
    called = {getattr(call.node, "name", "") for tree in trees.values() for call in tree.find_all(jinja2.nodes.Call)}
    assert [name for name in macros if name not in noted and name.split(".")[1] not in called] == []


def test_the_library_leaves_the_allocator_alone(monkeypatch):
    opened = []
    monkeypatch.setattr(ctypes, "CDLL", opened.append)
    pv.scores.Energy([1.0])(np.array([[0.0], [2.0]]))
    assert opened == []


def test_every_public_name_teaches():
    for name in dir(pv):
        assert len(getattr(pv, name).__doc__ or "") > 15, name
