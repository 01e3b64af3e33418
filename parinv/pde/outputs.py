"""What a field problem leaves behind: maps for ParaView, and tables of wells."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.randomness import NINETY_PERCENT
from parinv.data.well_settings import AXES
from parinv.data.wells import Wells
from parinv.inference.unknowns import Values
from parinv.storage.results import Result
from parinv.stored import RESULT
from parinv.uncertainty.diagnostics import similarity
from parinv.uncertainty.forecast import Forecast
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.placement import MeshSimulator


def add_fields(
    result: Result, simulator: "MeshSimulator", wells: Wells, values: Values, best: Values, posterior: Posterior | None
) -> None:
    """The estimate of each field, how far off it may be, and how far off it is if the truth is known."""
    domain, count, maps = simulator.domain, simulator.problem.uncertainty.samples, {}
    samples = [posterior.local_sample(number) for number in range(count)] if posterior and simulator.fields else []
    for name, field in simulator.fields.items():
        estimate, truth, std = values[name], field.truth, posterior.local_std(name) if posterior else None
        maps[name] = {
            "estimate": estimate,
            "best_fit": best[name],
            "prior_mean": field.prior.mean,
            "truth": truth,
            "std": std,
        }
        maps[name] |= {f"sample_{number + 1}": sample[name] for number, sample in enumerate(samples)}
        figures = {"field_mean": domain.average(estimate)}
        if std is not None:
            figures["field_std"] = domain.distance(std, 0.0)
        if truth is not None:
            figures |= {
                "rmse": domain.distance(estimate, truth),
                "prior_rmse": domain.distance(field.prior.mean, truth),
            }
            figures |= similarity(estimate, truth, float(np.ptp(domain.extremes(truth))), domain.average).summary()
            if std is not None:
                figures["field_coverage_90"] = domain.average(
                    (np.abs(estimate - truth) <= NINETY_PERCENT * std).astype(float)
                )
        result.summary |= figures if name == simulator.pde.unknown else {name: figures}
        if simulator.ln_k:
            result.note("field.errors", figures=figures, title=_title(simulator, name))
        else:
            result.lead("field.estimate", title=name, extremes=domain.extremes(estimate), figures=figures)
            result.lead("field.errors", figures=figures, title="field")
    add_maps(result, simulator, wells, maps)


def add_maps(
    result: Result, simulator: "MeshSimulator", wells: Wells, fields: Mapping[str, Mapping[str, Array | None]]
) -> None:
    """Store the mesh, the wells and those maps that exist, and describe them in XDMF. Those of m have no prefix."""
    domain, pde = simulator.domain, simulator.pde
    prefixes = {name: "" if name == pde.unknown else f"{name}_" for name in fields}
    maps = {prefixes[name] + key: each for name in fields for key, each in fields[name].items() if each is not None}
    titles, wells = [_title(simulator, name) for name in prefixes], wells.sites()
    result.arrays |= {"field/prefixes": list(prefixes.values()), "field/titles": titles}
    result.arrays["field/is_uniform"] = [simulator.fields[name].is_uniform for name in prefixes]
    result.divided |= {"mesh/points": domain.points, "mesh/cells": domain.cells}
    result.divided |= {f"field/{name}": values for name, values in maps.items()}
    result.arrays |= {"wells/points": wells.points, "wells/names": wells.names, "wells/readings": wells.readings}
    result.arrays["wells/layers"] = [each.layer for each in wells.channels]
    points, cells = (domain.comm.allreduce(len(rows)) for rows in (domain.points, domain.cells))
    dimension = domain.dimension

    def data(name: str, *shape: int, kind: str = "Float") -> str:
        sizes = " ".join(map(str, shape))
        return (
            f'<DataItem Format="HDF" DataType="{kind}" Precision="8" Dimensions="{sizes}">{RESULT}:/{name}</DataItem>'
        )

    topology = "Triangle" if dimension == 2 else "Tetrahedron"
    lines = [
        '<?xml version="1.0"?>',
        '<Xdmf Version="3.0"><Domain><Grid Name="field">',
        f'<Geometry GeometryType="{"XYZ"[:dimension]}">{data("mesh/points", points, dimension)}</Geometry>',
        f'<Topology TopologyType="{topology}" NumberOfElements="{cells}">',
        f"{data('mesh/cells', cells, dimension + 1, kind='Int')}</Topology>",
        *(
            f'<Attribute Name="{name}" AttributeType="Scalar" Center="Node">{data(f"field/{name}", points)}</Attribute>'
            for name in maps
        ),
        "</Grid></Domain></Xdmf>",
    ]
    result.texts["field.xdmf"] = "\n".join(lines) + "\n"


def add_observations(result: Result, wells: Wells, is_layered: bool) -> None:
    sites = wells.sites()
    table = places_table(sites)
    if sites.names == Wells.at(sites.points).names:
        del table["name"]
    if is_layered:
        table["layer"] = [each.layer + 1 for each in sites.channels]
    wide, long = pd.concat([table, pd.DataFrame(sites.readings.T, columns=wells.surveys)], axis=1), wells.as_given()
    result.tables["observations"] = wide if long is None else long
    surveys, gauges = np.nonzero(np.isfinite(wells.readings) & wells.is_flux)
    if len(gauges):
        columns = {"survey": np.take(wells.surveys, surveys), "name": np.take(wells.names, gauges)}
        result.tables["fluxes"] = pd.DataFrame(columns).assign(value=(wells.readings / wells.scales)[surveys, gauges])


def places_table(wells: Wells) -> pd.DataFrame:
    table = pd.DataFrame({"name": wells.names, **dict(zip(AXES, wells.points.T, strict=False))})
    if wells.has_layers:
        table["layer"] = [each.layer + 1 for each in wells.channels]
    if any(each.quantity != "head" for each in wells.channels):
        table["quantity"] = [each.quantity for each in wells.channels]
    return table


def predictions_table(wells: Wells, forecast: Forecast, fitted: int) -> pd.DataFrame:
    """For each survey and well: the head given the survey's readings at the first `fitted` wells, and given none."""
    tables, places = [], places_table(wells)
    for survey, readings, own in zip(wells.surveys, wells.readings, wells.read_by(wells.surveys), strict=True):
        predicted = forecast.given(np.where(np.arange(len(readings)) < fitted, readings, np.nan))
        deviation = np.sqrt(np.diag(predicted.covariance).clip(0))
        columns = {
            "observed": readings,
            "predicted": predicted.mean,
            "predicted_std": deviation,
            "predicted_5%": predicted.mean - NINETY_PERCENT * deviation,
            "predicted_95%": predicted.mean + NINETY_PERCENT * deviation,
            "ensemble_mean": forecast.ensemble.mean,
            "ensemble_std": np.sqrt(np.diag(forecast.ensemble.covariance + forecast.field_covariance).clip(0)),
        }
        tables.append(places.assign(survey=survey, **{key: each / wells.scales for key, each in columns.items()})[own])
    return pd.concat(tables, ignore_index=True)


def _title(simulator: "MeshSimulator", name: str) -> str:
    layer = f" of layer {simulator.ln_k.index(name) + 1}" if name in simulator.ln_k and len(simulator.ln_k) > 1 else ""
    return f"ln k{layer}" if name in simulator.ln_k else "ln S" if simulator.ln_k else name
