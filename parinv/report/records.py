"""Records of wells in time: hydrographs, a pumping test's diagnostic plot, spectra, and forecasts' bands."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from parinv.base.chain import Array
from parinv.report.style import BEFORE, FITTED, OBSERVED, TRUE, new_figure, time_axis
from parinv.stored import Stored

_MOST_PANELS, _MOST_WELLS, _MOST_DOTS, _PER_DECADE = 6, 8, 3000, 10


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "records/is_drawdown" not in stored or "tables/predictions" not in stored:
        return
    table = stored.table("predictions")
    table = table[table["use"] != "pumped"].assign(test=table.get("test", ""))
    if stored["records/is_drawdown"] and (table["time"] > 0).any():
        yield "drawdown", _diagnostic(stored, table[table["time"] > 0])
    yield "records", _hydrographs(stored, table)
    if "spectra/frequencies" in stored:
        yield "spectra", _spectra(stored)
    forecasts = stored.table("forecasts").groupby("forecast", sort=False) if "tables/forecasts" in stored else ()
    for number, (name, own) in enumerate(forecasts, 1):
        yield f"forecast_{number}", _forecast(stored, str(name), own, table)


def _diagnostic(stored: Stored, table: pd.DataFrame) -> Figure:
    tests = list(table.groupby("test", sort=False))[:_MOST_PANELS]
    caption = "Drawdowns (dots) and their derivative in ln t at the first rate (crosses), with the fit (lines)."
    figure, panels = _panels(caption, len(tests), (5.6, 4.2) if len(tests) == 1 else (4.4, 3.4))
    for axes, (test, own) in zip(panels, tests, strict=True):
        for number, (name, well) in enumerate(list(own.groupby("name", sort=False))[:_MOST_WELLS]):
            bins = np.floor(_PER_DECADE * np.log10(well["time"])) if len(well) > 100 else well["time"]
            times, observed, predicted = well.groupby(bins)[["time", "observed", "predicted"]].mean().to_numpy().T
            axes.plot(times, observed, "o", markersize=3, color=f"C{number}", label=str(name)[:20])
            axes.plot(times, predicted, color=f"C{number}", linewidth=1)
            first = times <= stored["records/first_period"]  # the derivative means little once the rate has changed
            times, observed, predicted = times[first], observed[first], predicted[first]
            axes.plot(times, _derivative(times, observed), "+", markersize=4, color=f"C{number}", alpha=0.7)
            axes.plot(times, _derivative(times, predicted), "--", color=f"C{number}", linewidth=1)
        axes.set_xscale("log")
        axes.set_yscale("log", nonpositive="mask")
        highest = own[["observed", "predicted"]].max().max()
        axes.set(xlabel=time_axis(stored, "records", 0.0, is_dated=False)[1], ylabel=_label(stored, "drawdown"))
        axes.set(ylim=(highest / 500, 1.5 * highest) if highest > 0 else None)
        axes.set_title((f"Test {test}" if test else "") + (" (held out)" if (own["use"] == "held out").all() else ""))
        _plain_ticks(axes)
        axes.grid(which="both", alpha=0.15)
        axes.legend(loc="upper left", ncols=2)
    return figure


def _derivative(times: Array, drawdowns: Array) -> Array:
    """Bourdet's: between the readings that are a fifth of a decade to either side."""
    if not len(times):
        return times
    logs, reach = np.log(times), np.log(10) / 5
    before, after = (logs - reach).clip(logs[0]), (logs + reach).clip(max=logs[-1])
    rises = np.interp(after, logs, drawdowns) - np.interp(before, logs, drawdowns)
    return rises / np.where(after > before, after - before, np.nan)


def _hydrographs(stored: Stored, table: pd.DataFrame) -> Figure:
    series = list(table.groupby([table["use"] != "held out", "test", "name"]))
    caption = "Records, with their prediction and its 90% band"
    caption += ". Each well is predicted from the others." if "spectra/frequencies" in stored else "."
    figure, panels = _panels(caption, min(len(series), _MOST_PANELS), (4.6, 2.3))
    for axes, ((is_fitted, test, name), whole) in zip(panels, series, strict=False):
        own = whole.iloc[:: -(-len(whole) // _MOST_DOTS)].copy()
        gaps = own["time"].diff()
        own.loc[(gaps > 10 * gaps.shift()) & (gaps > 10 * gaps.shift(-1)), "predicted":"predicted_95%"] = (
            np.nan
        )  # no line across
        times, label = time_axis(stored, "records", own["time"].to_numpy(), is_dated=not test)
        axes.fill_between(times, own["predicted_5%"], own["predicted_95%"], color=FITTED, alpha=0.3, linewidth=0)
        axes.plot(times, own["predicted"], color=FITTED, linewidth=0.8)
        axes.plot(
            times,
            own["observed"].where(own["use"] != "set aside"),
            ".",
            color=OBSERVED,
            markersize=3 if len(own) < 200 else 0.7,
        )
        axes.set(xlabel=label, ylabel=_label(stored, own["quantity"].iloc[0]))
        axes.set_title(str(name)[:30] + (f" in test {test}" if test else "") + ("" if is_fitted else " (held out)"))
    return figure


def _spectra(stored: Stored) -> Figure:
    frequencies, observed, fitted = (stored[f"spectra/{key}"] for key in ("frequencies", "observed", "fitted"))
    caption = "The spectra of some records (dots) and of the fitted model (lines), from the liveliest to the calmest."
    figure, [[axes]] = new_figure(caption, size=(5.5, 3.8))
    order = np.argsort(-observed.sum(axis=0))[: np.isfinite(observed[0]).sum()]
    for number, well in enumerate(dict.fromkeys(order[np.linspace(0, len(order) - 1, 5).astype(int)])):
        axes.loglog(frequencies, observed[:, well], "o", markersize=3, color=f"C{number}")
        axes.loglog(
            frequencies, fitted[:, well], color=f"C{number}", linewidth=1, label=stored["spectra/names"][well][:20]
        )
    unit = str(stored["records/unit"]).removesuffix("s") if "records/unit" in stored else ""
    axes.set(xlabel=f"cycles a {unit}" if unit else "frequency", ylabel="spectral density")
    _plain_ticks(axes)
    axes.legend(title="well")
    return figure


def _forecast(stored: Stored, name: str, table: pd.DataFrame, records: pd.DataFrame) -> Figure:
    """Whatever has a threshold, then the heads that change most, and the flux that does."""
    last = table[table["time"] == table["time"].max()]
    last = last.loc[last["change_50%"].abs().sort_values(ascending=False, kind="stable").index]
    is_flux = (last["quantity"] == "flux") & ~last["name"].isin(last["name"][last["quantity"] == "head"])
    shown = pd.concat([last.dropna(subset="threshold"), last[is_flux].head(1), last[last["quantity"] == "head"]])
    shown = shown.drop_duplicates(["name", "quantity"]).head(4)
    caption = f"The forecast '{name}': its median and 90% band. The grey line is the median with nothing changed."
    figure, panels = _panels(caption, len(shown), (4.6, 2.5))
    for axes, (_, row) in zip(panels, shown.iterrows(), strict=True):
        own = table[(table["name"] == row["name"]) & (table["quantity"] == row["quantity"])]
        times, label = time_axis(stored, "records", own["time"].to_numpy())
        past = records[(records["name"] == row["name"]) & (records["quantity"] == row["quantity"])]
        past = past[(past["time"] >= row["time"] - 2 * row["after"]) & (past["use"] == "fitted")]
        axes.plot(
            time_axis(stored, "records", past["time"].to_numpy())[0], past["observed"], color=OBSERVED, linewidth=0.6
        )
        axes.fill_between(times, own["5%"], own["95%"], color=FITTED, alpha=0.25, linewidth=0)
        axes.plot(times, own["present"], color=BEFORE, linewidth=1)
        axes.plot(times, own["50%"], color=FITTED)
        if pd.notna(row["threshold"]):
            axes.axhline(row["threshold"], color=TRUE, linewidth=0.8, linestyle="--")
        axes.set(xlabel=label, ylabel=_label(stored, row["quantity"]), title=str(row["name"])[:30])
    return figure


def _panels(caption: str, count: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    figure, grid = new_figure(caption, (count + 1) // 2, min(count, 2), size)
    for spare in grid.ravel()[count:]:
        spare.remove()
    return figure, grid.ravel()[:count].tolist()


def _plain_ticks(axes: Any) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _label(stored: Stored, quantity: str) -> str:
    if "aquifer/fields" not in stored:
        return "reading"
    unit = stored["aquifer/flux_unit" if quantity == "flux" else "aquifer/head_unit"].item()
    return ("outflow" if quantity == "flux" else quantity) + (f" ({unit})" if unit else "")
