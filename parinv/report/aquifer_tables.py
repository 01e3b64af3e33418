"""An aquifer's forecasts and gauged fluxes, as the report lists them."""

import numpy as np
import pandas as pd

from parinv.report.findings import beside, rounded
from parinv.stored import Stored

_MOST_ROWS, _MOST_WELLS = 100, 4


def forecasts(stored: Stored) -> dict[str, pd.DataFrame]:
    """For each: whatever has a threshold, the fluxes that are in doubt, and the wells with the deepest drawdowns."""
    if "tables/forecasts" not in stored:
        return {}
    shown, units = {}, {key: stored[f"aquifer/{key}_unit"].item() for key in ("head", "flux")}
    for name, table in stored.table("forecasts").groupby("forecast", sort=False):
        table = table[table["time"] == table["time"].max()] if "time" in table else table
        deepest = table["name"][table["50%"].abs()[table["quantity"] == "drawdown"].nlargest(_MOST_WELLS).index]
        is_flux, is_certain = table["quantity"] == "flux", np.isclose(table["5%"], table["95%"], rtol=1e-9, atol=0)
        is_head = table["quantity"] == "head"
        kept = table[table["threshold"].notna() | (is_flux & ~is_certain) | (is_head & table["name"].isin(deepest))]
        shown[str(name)] = pd.DataFrame([_row(row, units) for _, row in kept.head(_MOST_ROWS).iterrows()])
    return shown


def fluxes(stored: Stored) -> pd.DataFrame:
    table = stored.table("predictions") if "aquifer/fields" in stored and "tables/predictions" in stored else {}
    if "quantity" not in table or "survey" not in table:
        return pd.DataFrame()
    table = table[table["quantity"] == "flux"].dropna(subset="observed")
    return table[["name", "survey", "observed", "predicted"]].rename(columns={"predicted": "fitted"}).head(_MOST_ROWS)


def _row(row: pd.Series, units: dict[str, str]) -> dict[str, str]:
    what, unit = ("outflow", units["flux"]) if row["quantity"] == "flux" else (row["quantity"], units["head"])
    now, low, middle, high = (beside(row[key], row["std"]) for key in ("present", "5%", "50%", "95%"))
    side = "above" if what == "drawdown" else "below"
    return {
        "where": row["name"],
        **({"after": rounded(row["after"])} if "time" in row else {}),
        "what": f"{what} ({unit})" if unit else what,
        "unchanged" if "time" in row else "now": "" if what == "drawdown" else now,
        "forecast": middle,
        "90% interval": f"{low} to {high}",
        "change (90%)": ""
        if what == "drawdown"
        else " to ".join(rounded(row[f"change_{end}"]) for end in ("5%", "95%")),
        "chance": f"{row[f'chance_{side}']:.0%} {side} {row['threshold']:g}" if pd.notna(row["threshold"]) else "",
    }
