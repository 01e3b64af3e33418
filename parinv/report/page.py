"""One HTML page that holds a whole result, figures included."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from parinv.report.figures import Picture, pictures
from parinv.report.files import mark, write_marked
from parinv.report.findings import beside
from parinv.report.verification import shows_similarity
from parinv.stored import Stored

_MOST_ROWS, _MOST_CASES_SHOWN, _MOST_WELLS_SHOWN = 500, 16, 4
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
        forecasts=_forecasts(stored),
        fluxes=_fluxes(stored),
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
    paths = re.findall(r"""(?<=["'])/[^"]*?(?="|'[,)])""", json.dumps(stored.job, ensure_ascii=False))
    folders = {str(Path(each).parent) for each in (*paths, stored.path.resolve())} - {"/"}
    pattern = re.compile("|".join(re.escape(f"{each}/") for each in sorted(folders, reverse=True)) or "(?!)")
    return lambda value: pattern.sub("", value) if type(value) is str else value


def _forecasts(stored: Stored) -> dict[str, pd.DataFrame]:
    """For each, its fluxes, then the wells that have thresholds or the deepest drawdowns."""
    shown = {}
    for name, table in (
        stored.table("forecasts").groupby("forecast", sort=False) if "tables/forecasts" in stored else ()
    ):
        deepest = table["name"][table["50%"].abs()[table["quantity"] == "drawdown"].nlargest(_MOST_WELLS_SHOWN).index]
        is_flux, is_certain = table["quantity"] == "flux", np.isclose(table["5%"], table["95%"], rtol=1e-9, atol=0)
        kept = table[table["threshold"].notna() | ((is_flux | table["name"].isin(deepest)) & ~is_certain)]
        shown[str(name)] = pd.DataFrame([_forecast_row(stored, row) for _, row in kept.head(_MOST_ROWS).iterrows()])
    return shown


def _forecast_row(stored: Stored, row: pd.Series) -> dict[str, str]:
    unit, is_fall = (
        stored[f"aquifer/{'flux' if row['quantity'] == 'flux' else 'head'}_unit"].item(),
        row["quantity"] == "drawdown",
    )
    now, low, middle, high = (beside(row[key], row["std"]) for key in ("present", "5%", "50%", "95%"))
    side = "above" if is_fall else "below"
    return {
        "where": row["name"],
        "what": {"flux": "outflow"}.get(row["quantity"], row["quantity"]) + (f" ({unit})" if unit else ""),
        "now": "" if is_fall else now,
        "forecast": middle,
        "90% interval": f"{low} to {high}",
        "chance": f"{row[f'chance_{side}']:.0%} {side} {row['threshold']:g}" if pd.notna(row["threshold"]) else "",
    }


def _fluxes(stored: Stored) -> pd.DataFrame | None:
    table = stored.table("predictions") if "aquifer/fields" in stored and "tables/predictions" in stored else {}
    if "quantity" not in table:
        return None
    table = table[table["quantity"] == "flux"].dropna(subset="observed")
    return table[["name", "survey", "observed", "predicted"]].rename(columns={"predicted": "fitted"}).head(_MOST_ROWS)


def _badges(summary: dict[str, Any]) -> list[Badge]:
    status = summary["status"]
    words = {"iteration limit": "not converged", "stalled": "not converged"}.get(status, status)
    badges = [Badge(words, status in ("converged", "done"))]
    if calibration := summary.get("verification", {}).get("calibration"):
        words = _VERDICTS.get(calibration, "model does not suit the data")
        badges.append(Badge(words, calibration == "calibrated"))
    return badges


def _cases(stored: Stored) -> pd.DataFrame:
    """The answers first, and then the settings."""
    table, settings = stored.table("sweep"), stored.summary["settings"]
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
