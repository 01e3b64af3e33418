"""What a user states of outlines, lines and points on a map."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from parinv.base.settings import File, Number, Section

GIS_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


class ShapeFile(Section):
    """Shapes from a file."""

    file: File
    """A GeoPackage, a shapefile, GeoJSON, or a table of x and y in their order along a line."""
    layer: str | None = None
    """Of a GeoPackage that has several."""
    where: dict[str, str | Number] = {}
    """Only the features whose attributes have these values."""

    @model_validator(mode="after")
    def _uses_every_key(self) -> Self:
        if self.file.suffix.lower() != ".gpkg":
            self.refuse_idle("outside a GeoPackage", "layer")
        if self.file.suffix.lower() not in GIS_SUFFIXES:
            self.refuse_idle("on a table", "where")
        return self


def is_shape_file(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith(GIS_SUFFIXES + _TABLE_SUFFIXES)


RecognisedFile = BeforeValidator(lambda value: {"file": value} if is_shape_file(value) else value)
Corners = Annotated[list[Annotated[list[Number], Field(min_length=2, max_length=2)]], Field(min_length=1)]
Shapes = Annotated[ShapeFile | Corners, RecognisedFile]
"""A file, or [[x, y], ...]."""
