"""The columns of a table of wells, and the limits on its size."""

from parinv.base.settings import Section

AXES = ("x", "y", "z")
LABELS = ("name", "id", "well", "well id", "well name", "site", "station", "no")
MAX_WELLS = 20_000
MAX_SURVEYS = 100_000
MAX_READINGS = 200_000_000


class WellColumns(Section):
    name: str | None = None
    """The column of the wells' names."""
    x: str = "x"
    """The column of x."""
    y: str = "y"
    """The column of y."""
    z: str = "z"
    """The column of z, for a mesh in three dimensions."""
    head: str | list[str] | None = None
    """The column of each survey; by default all that follow the coordinates."""
    survey: str | None = None
    """In a table with a row for each reading, the column that says which survey it is of; by default its date."""
