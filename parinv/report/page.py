"""One HTML page that holds a whole result, figures included."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from parinv.report import aquifer_tables
from parinv.report.figures import Picture, pictures
from parinv.report.files import mark, write_marked
from parinv.report.verification import shows_similarity
from parinv.stored import Stored

_MOST_ROWS, _MOST_CASES_SHOWN = 500, 16
_VERIFYING = ("ranks", "members")
_VERDICTS = {"calibrated": "error bars hold", "inconclusive": "error bars in doubt", "too wide": "error bars too wide"}


@dataclass(frozen=True)
class Badge:
    text: str
    good: bool


def write_report(folder: Path) -> Path:
    """Write the page and, singly, its figures. Returns the page."""
    stored = Stored(folder)
    folder, drawn = stored.path.parent, pictures(stored)
    for picture in drawn:
        write_marked(folder, f"figures/{picture.name}.png", picture.png)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("parinv.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_folders(stored),
    )
    environment.filters |= {"shown": _shown, "base64": lambda data: Markup(base64.b64encode(data).decode())}
    summary = stored.summary
    guesses = stored.table("guesses") if "tables/guesses" in stored else None
    guessed = [] if guesses is None else guesses["name"].tolist()
    html = environment.get_template("page.html").render(
        mark=mark("report"),
        stored=stored,
        summary=summary,
        title=folder.resolve().name,
        badges=_badges(summary),
        asked={name: value for name, value in summary.get("parameters", {}).items() if name not in guessed},
        guesses=guesses,
        forecasts=aquifer_tables.forecasts(stored),
        fluxes=aquifer_tables.fluxes(stored),
        shows_similarity=shows_similarity(stored),
        answer=[picture for picture in drawn if picture.name not in ("convergence", *_VERIFYING)],
        convergence=[picture for picture in drawn if picture.name == "convergence"],
        verifying=[picture for picture in drawn if picture.name in _VERIFYING],
        cases=_cases(stored) if stored.command == "sweep" else None,
        gallery=_gallery(stored),
        job=_as_lines(stored.job),
    )
    return write_marked(folder, "report.html", html.encode())


def _without_folders(stored: Stored) -> Callable[[Any], Any]:
    """A report is passed on, and paths tell of the user's machine. Files keep their names."""
    folders = {str(Path(each).parent) for each in (*_paths_in(stored.job), str(stored.path.resolve()))} - {"/"}
    pattern = re.compile("|".join(re.escape(f"{each}/") for each in sorted(folders, reverse=True)) or "(?!)")
    return lambda value: pattern.sub("", value) if type(value) is str else value


def _paths_in(value: Any) -> list[str]:
    """A fit from Python is stated as Python prints it, with its paths in quotes."""
    if isinstance(value, dict | list):
        return [path for each in (value.values() if isinstance(value, dict) else value) for path in _paths_in(each)]
    return [value] if str(value).startswith("/") else re.findall(r"'(/[^']*)'", str(value))


def _badges(summary: dict[str, Any]) -> list[Badge]:
    status = summary["status"]
    words = {"iteration limit": "not converged", "stalled": "not converged"}.get(status, status)
    badges = [Badge(words, status in ("converged", "done"))]
    if calibration := summary.get("verification", {}).get("calibration"):
        words = _VERDICTS.get(calibration, "model does not suit the data")
        badges.append(Badge(words, calibration == "calibrated"))
    return badges


def _cases(stored: Stored) -> pd.DataFrame:
    """The answers first, and then the settings. Of too many cases, those that went wrong are the ones to see."""
    table, settings = stored.table("sweep"), stored.summary["settings"]
    if len(table) > _MOST_ROWS:
        order = table["status"].map({"failed": 0, "converged": 2, "missing": 3}).fillna(1)
        table = table.loc[order.sort_values(kind="stable").index]
    answers = [name for name in table if name.startswith(("parameters.", "standard_errors.")) and name not in settings]
    first = ["case", "label", "status", *answers[:12], "rmse", "prior_rmse", "verification.calibration"]
    return table[[name for name in dict.fromkeys([*first, *settings, "error"]) if name in table]].head(_MOST_ROWS)


def _gallery(stored: Stored) -> list[tuple[str, list[Picture]]]:
    """The figures that a sweep asks to see of its first cases."""
    names = stored.job["sweep"]["figures"] if stored.command == "sweep" else []
    gallery = []
    for _, case in stored.table("sweep").head(_MOST_CASES_SHOWN).iterrows() if names else ():
        folder = stored.path.parent / case["folder"]
        if case["status"] not in ("failed", "missing") and folder.is_dir():
            title = case.get("label") or f"Case {case['case']}"
            gallery.append((title, [picture for picture in pictures(Stored(folder)) if picture.name in names]))
    return gallery


def _as_lines(table: dict[str, Any], prefix: str = "") -> str:
    """A job as dotted keys, the way --set takes them."""
    lines = (
        _as_lines(value, f"{prefix}{key}.")
        if isinstance(value, dict)
        else f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in table.items()
        if value is not None
    )
    return "".join(lines)


def _shown(value: Any) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
