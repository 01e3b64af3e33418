"""What a fitted aquifer leaves behind: its properties in the job's units, its heads and its water budget."""

import math
from typing import TYPE_CHECKING, Any

import firedrake as fd
import numpy as np

from parinv.base.chain import Array
from parinv.base.randomness import NINETY_PERCENT
from parinv.groundwater.export import add_arrays, add_rasters
from parinv.groundwater.flow import AquiferFlow
from parinv.groundwater.media import space_of
from parinv.inference.guesses import stated
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.forms import Forms
from parinv.pde.linear import LinearSystem
from parinv.pde.newton import NewtonSystem
from parinv.pde.settings import OutlineMesh
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.groundwater.site import AquiferSite
    from parinv.groundwater.site_in_time import TransientSite
    from parinv.pde.placement import MeshSimulator
    from parinv.pde.transient.simulator import RecordSimulator

_MOST_TOLD = 6
_REACH = 3.0
"""In lengths √(Tt/S): a rim so far away changes the drawdown near a well by a thousandth."""


def add_properties(
    result: Result,
    site: "AquiferSite | TransientSite",
    simulator: "MeshSimulator",
    values: Values,
    posterior: Posterior | None,
) -> None:
    layers = add_labels(result, site, simulator)
    for name, layer in zip(site.fields, layers, strict=True):
        if name in simulator.fields:
            layer |= _figures(simulator, name, values, posterior) | {
                "zones": _zones(simulator, name, values, posterior)
            }
    result.lead("aquifer.properties", layers=layers)
    for name in [name for name in simulator.fields if name not in site.fields]:
        figures = _figures(simulator, name, values, posterior)
        result.lead("aquifer.properties", layers=[{"quantity": "storage", "unit": ""} | figures])
        if figures["high"] > 1:
            result.note("aquifer.too_much_storage")
    for key, (title, unit) in {
        "model.storage": ("storage", ""),
        "model.leakage.resistance": ("leakage resistance", _labels(site)["time"]),
    }.items():
        if key in values and simulator.forms.equation.storage:
            factor = (
                math.exp(min(NINETY_PERCENT * posterior.local_std(key)[0] / values[key][0], 100))
                if posterior
                else math.nan
            )
            result.lead("aquifer.value", quantity=title, unit=unit, value=values[key][0], factor=factor)
    if values.get("model.storage", [0])[0] > 1:
        result.lead("aquifer.too_much_storage")
    result.note("aquifer.zones", layers=layers)
    if zones := {name: each["zones"] for name, each in zip(site.fields, layers, strict=True) if each.get("zones")}:
        result.summary["zones"] = zones
    if site.darcy.simulation and simulator.fields:
        add_arrays(result, site, simulator, values, posterior)


def _figures(simulator: "MeshSimulator", name: str, values: Values, posterior: Posterior | None) -> dict[str, Any]:
    domain = simulator.domain
    spread = NINETY_PERCENT * domain.distance(posterior.local_std(name), 0.0) if posterior else math.nan
    figures = np.exp([*domain.extremes(values[name]), domain.average(values[name]), spread])
    return dict(
        zip(("low", "high", "typical", "factor"), figures, strict=True), is_uniform=simulator.fields[name].is_uniform
    )


def note_reach(result: Result, site: "TransientSite", simulator: "RecordSimulator", values: Values) -> None:
    """A disc stands for an aquifer with no end, for as long as the cone of depression stays well inside it."""
    mesh, domain, darcy = simulator.pde.mesh, simulator.domain, site.darcy
    if not (isinstance(mesh, OutlineMesh) and mesh.radius) or site.flow.medium.is_conductivity[0]:
        return

    def typical(key: str, given: Any) -> float:
        name = given if isinstance(given, str) else key
        if name in simulator.fields:
            return math.exp(domain.average(values[name]))
        return values[name][0] if name in values else stated(given) if isinstance(stated(given), float) else math.nan

    lasting = simulator.loggers.times.max() / typical("model.storage", darcy.storage)
    resistance = typical("model.leakage.resistance", darcy.leakage.resistance) if darcy.leakage else math.inf
    reach = _REACH * math.sqrt(typical("", site.fields[0]) * min(lasting, resistance))
    if reach > mesh.radius:
        result.lead("aquifer.reach", reach=reach, radius=mesh.radius)


def _zones(simulator: "MeshSimulator", name: str, values: Values, posterior: Posterior | None) -> dict[str, Array]:
    """The geometric mean over each, between the ends of its 90% interval."""
    domain, found = simulator.domain, {}
    for zone in simulator.fields[name].zones:
        weights = zone.inside * domain.volumes
        weights /= domain.comm.allreduce(weights.sum())
        reach = math.nan
        if posterior:
            slope = posterior.space.pull_back(posterior.point, {name: weights[None]})
            reach = NINETY_PERCENT * math.sqrt(posterior.covariance(slope).item())
        found[zone.name] = np.exp(domain.comm.allreduce(weights @ values[name]) + np.array([-reach, 0, reach]))
    return found


def add_flow(
    result: Result,
    site: "AquiferSite | TransientSite",
    simulator: "MeshSimulator",
    system: LinearSystem | NewtonSystem,
    values: Values,
    case: int = 0,
) -> None:
    """Under the mean recharge, and the rates of that case."""
    forms, parameters = simulator.forms, parameters_of(simulator.forms.names, values)
    solution = system.states(parameters, np.zeros((1, forms.forcing.modes)))[case, 0]
    forms.assign(parameters)
    forms.random.dat.data_wo[:] = 0.0
    forms.move_to(solution, case)
    add_labels(result, site, simulator)
    budget = result.tables["budget"] = site.flow.budget(forms)
    result.summary["budget"] = dict(zip(budget["term"], budget["net"], strict=True))
    result.summary["budget_error"] = abs(budget["net"].sum()) / (budget["in"].sum() or 1.0)
    result.note("aquifer.dry_wells", names=forms.exchanges.falling_short())
    if forms.domain.axes == ("x", "y"):
        _add_map(result, site.flow, forms)
        add_rasters(result, site, simulator)


def _add_map(result: Result, flow: AquiferFlow, forms: Forms) -> None:
    domain, points, layers = forms.domain, forms.domain.points, range(len(flow.fields))
    heads = fd.Function(space_of(domain.mesh, 1, len(layers))).interpolate(forms.state).dat.data_ro
    heads = heads.reshape(len(points), len(layers)).copy()
    has_ground = np.column_stack([flow.medium.has_ground(points, np.full(len(points), each)) for each in layers])
    is_dry = has_ground & (heads < np.column_stack([flow.medium.floor(points, each) for each in layers]))
    result.divided |= {"aquifer/heads": heads, "aquifer/has_ground": has_ground}
    result.note("aquifer.dry_ground", shares=[domain.average(each.astype(float)) for each in is_dry.T])
    marks = flow.marks()
    kinds, names, segments, owners = zip(*marks, strict=True) if marks else ((), (), (), ())
    result.arrays["aquifer/marks/segments"] = np.vstack([np.empty((0, 2, 2)), *segments])
    for key, each in {
        "kind": np.array(kinds, str),
        "name": np.array(names, str),
        "layer": np.array(owners, int),
    }.items():
        result.arrays[f"aquifer/marks/{key}"] = np.repeat(each, np.array([*map(len, segments)], int))


def lead_with_forecasts(result: Result, site: "AquiferSite | TransientSite") -> None:
    """Whatever has a threshold; or else the flux that changes most, and the deepest drawdown."""
    if "forecasts" not in result.tables:
        return
    for name, table in result.tables["forecasts"].groupby("forecast", sort=False):
        if "time" in table:  # a threshold at the time when it is likeliest to be passed, and all else at the last
            chances = table["chance_above"].where(table["quantity"] == "drawdown", table["chance_below"]).fillna(0)
            table = table.loc[chances[::-1].groupby([table["name"], table["quantity"]]).idxmax().sort_values()]
        told, is_head = table[table["threshold"].notna()], table["quantity"] == "head"
        if told.empty:
            is_pumped = table["name"].isin(table["name"][is_head]) & (table["quantity"] == "flux")
            changes = table["change_50%"][~is_head & ~is_pumped].abs()
            changes = changes[
                (table["quantity"] != "flux") | (changes > 1e-6 * table["50%"][table["quantity"] == "flux"].abs().max())
            ]
            told = table.loc[changes.groupby(table["quantity"], sort=False).idxmax()]
        result.lead("aquifer.forecast", name=name, rows=told.head(_MOST_TOLD).to_dict("records"), labels=_labels(site))


def add_labels(result: Result, site: "AquiferSite | TransientSite", simulator: "MeshSimulator") -> list[dict[str, Any]]:
    """It returns each layer's."""
    labels, is_plan = _labels(site), simulator.domain.axes == ("x", "y")
    quantities = [
        "conductivity" if each or not is_plan else "transmissivity" for each in site.flow.medium.is_conductivity
    ]
    stored: dict[str, Any] = {
        "fields": site.fields,
        "quantity": quantities,
        "unit": [labels[each] for each in quantities],
    }
    stored |= {"head_unit": labels["head"], "flux_unit": labels["flux"]}
    result.arrays |= {f"aquifer/{key}": each for key, each in stored.items()}
    return [{"quantity": each, "unit": labels[each]} for each in quantities]


def _labels(site: "AquiferSite | TransientSite") -> dict[str, str]:
    length, time = (site.units.length, site.units.time) if site.units else ("", "")
    labels = {"head": length, "drawdown": length, "time": time, "flux": f"{length}³/{time}"}
    labels |= {"conductivity": f"{length}/{time}", "transmissivity": f"{length}²/{time}"}
    return labels if site.units else dict.fromkeys(labels, "")
