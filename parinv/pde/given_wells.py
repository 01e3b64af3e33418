"""A term's wells as they are given, before there is a mesh."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from parinv.data.shape_settings import GIS_SUFFIXES, ShapeFile
from parinv.data.well_settings import Surveys
from parinv.data.wells import Wells, read_wells

if TYPE_CHECKING:
    from parinv.pde.model import Pde

DEFAULT_SENSORS = 300


def well_count(data: Any, pde: "Pde", dimension: int, is_section: bool) -> int:
    wells = read_given(data, pde, dimension, is_section)
    return len(wells.points) if wells else surveys_of(data).sensors or DEFAULT_SENSORS


def surveys_of(data: Any) -> Surveys:
    return data if isinstance(data, Surveys) else Surveys()


def read_given(data: Any, pde: "Pde", dimension: int, is_section: bool, like: Wells | None = None) -> Wells | None:
    given, flow = surveys_of(data), pde.flow
    if (source := given.file if data is None or given is data else data) is None:
        return None
    source = Path(source) if isinstance(source, str | PathLike) else pd.DataFrame(source)
    if isinstance(source, Path) and source.suffix.lower() in GIS_SUFFIXES:
        from parinv.data.shapes import points_table

        source = points_table(ShapeFile(file=source), pde.crs)
    read = partial(
        read_wells,
        source,
        given.columns,
        dimension,
        is_section=is_section,
        are_heads=bool(flow),
        near=flow.typical_head if flow else None,
        layers=flow.layer_count if flow else 1,
    )
    wells = read(like)
    if given.surveys > 1:  # a count of them outweighs the titles of blank columns
        wells = replace(wells, groups={})
    return read(None) if like and not wells.surveys and given is not data else wells
