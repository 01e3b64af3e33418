"""The HTML report, in a real browser where there is one."""

import json
import os
import re
import shutil

import decay
import pytest
from aquifers import TWIN, job_in, run
from support import launch, parinv

from parinv.report.page import write_report

# Added to a copy of the page: once it has loaded, it writes what the browser made of it.
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
    images: [...document.images].map(image => image.naturalWidth),
    headings: [...document.querySelectorAll("h2")].map(heading => heading.textContent),
    lead: document.querySelector(".lead").textContent,
    title: document.querySelector("h1").textContent,
    fetched: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
}).replace(/[<>&]/g, character => "\\\\u00" + character.charCodeAt(0).toString(16)) }</script>"""


def in_browser(page, scratch):
    browser = shutil.which("chromium") or pytest.skip("there is no chromium")
    (scratch / "probed.html").write_text(page.read_text() + PROBE)
    options = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    options += ["--disable-component-update", "--disable-sync", *["--no-sandbox"] * (os.geteuid() == 0)]
    options += [f"--user-data-dir={scratch / 'profile'}", "--window-size=600,800", "--dump-dom"]
    return json.loads(re.search(r"<body>(.*)</body>", launch(browser, *options, scratch / "probed.html").stdout)[1])


def test_a_fields_report_stands_alone_and_keeps_text_as_text(tmp_path):
    name = "<img src=x> & co"
    run("invert", tmp_path, *TWIN, out=name)
    write_report(tmp_path / name)
    page = write_report(tmp_path / name)  # its own files it replaces
    figures = {path.stem for path in (tmp_path / name / "figures").iterdir()}
    assert figures == {"map", "wells", "budget", "field", "uncertainty", "samples", "convergence", "ranks"}
    seen = in_browser(page, tmp_path)
    assert len(seen["images"]) == 8 < min(seen["images"])
    assert seen["headings"][:2] == ["Results", "The guesses, beside what the data say"]
    assert seen["headings"][2:] == ["Convergence", "Verification", "Timings", "The job, with its defaults"]
    assert "transmissivity is typically" in seen["lead"]
    assert (seen["title"], seen["fetched"], seen["overflows"]) == (name, 0, False)


@pytest.mark.parametrize("prior", ["{ mean = 0 }", "{ mean = 0, gamma = 0.1, delta = 0.5 }"])
def test_only_the_papers_study_shows_its_measures_of_similarity(tmp_path, prior):
    run("invert", tmp_path, *TWIN, f"prior={prior}", "uncertainty.guesses=false")
    assert ("Luminance" in write_report(tmp_path / "out").read_text()) == ("gamma" in prior)


def test_a_result_in_three_dimensions_is_drawn_in_sections(tmp_path):
    run("simulate", tmp_path, *TWIN, "model.mesh.cells=[3,2,2]", "forcing.length=0.9")
    assert "two planes" in write_report(tmp_path / "out").read_text()


def test_the_command_needs_only_the_result_and_spares_a_users_page(tmp_path):
    job_in(tmp_path, decay.JOB)
    run("invert", tmp_path)
    (tmp_path / "out" / "report.html").write_text("mine")
    assert parinv("report", tmp_path / "out").stdout.endswith("report-2.html\n")
    assert (tmp_path / "out" / "report.html").read_text() == "mine"
    assert "<td>rate</td>" in (tmp_path / "out" / "report-2.html").read_text()
    done = parinv("report", tmp_path)
    assert (done.returncode, done.stderr) == (2, f"parinv: {tmp_path}/result.h5: there is no such file\n")
