"""What a field problem leaves behind: maps for ParaView, and tables of wells."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.data.well_columns import AXES
from parinv.data.wells import Wells
from parinv.pde.domain import Domain
from parinv.storage.results import Result
from parinv.stored import RESULT
from parinv.uncertainty.forecast import NINETY_PERCENT, Forecast


def add_maps(result: Result, domain: Domain, wells: Wells, fields: Mapping[str, Array | None]) -> None:
    """Store the mesh, the wells and those fields that exist, and describe them in XDMF."""
    maps = {name: values for name, values in fields.items() if values is not None}
    result.divided |= {"mesh/points": domain.points, "mesh/cells": domain.cells}
    result.divided |= {f"field/{name}": values for name, values in maps.items()}
    result.arrays |= {"wells/points": wells.points, "wells/names": wells.names, "wells/readings": wells.readings}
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


def observations_table(wells: Wells) -> pd.DataFrame:
    return pd.DataFrame(np.hstack([wells.points, wells.readings.T]), columns=[*_axes(wells), *wells.surveys])


def predictions_table(wells: Wells, forecast: Forecast, fitted: int) -> pd.DataFrame:
    """For each survey and well: the head given the survey's readings at the first `fitted` wells, and given none."""
    tables = []
    for survey, readings in zip(wells.surveys, wells.readings, strict=True):
        predicted = forecast.given(np.where(np.arange(len(readings)) < fitted, readings, np.nan))
        deviation = np.sqrt(np.diag(predicted.covariance).clip(0))
        columns = {
            "name": wells.names,
            **dict(zip(_axes(wells), wells.points.T, strict=True)),
            "survey": survey,
            "observed": readings,
            "predicted": predicted.mean,
            "predicted_std": deviation,
            "predicted_5%": predicted.mean - NINETY_PERCENT * deviation,
            "predicted_95%": predicted.mean + NINETY_PERCENT * deviation,
            "ensemble_mean": forecast.ensemble.mean,
            "ensemble_std": np.sqrt(np.diag(forecast.ensemble.covariance + forecast.field_covariance).clip(0)),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _axes(wells: Wells) -> tuple[str, ...]:
    return AXES[: wells.points.shape[1]]
