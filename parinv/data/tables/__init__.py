"""The one reader of tables, as people save them, and the writer of CSV."""

from parinv.data.tables.files import MAX_BYTES, check_size, read_text, write_table
from parinv.data.tables.layout import NoHeader, Source, name_of, read_table
from parinv.data.tables.table import Table

__all__ = [
    "MAX_BYTES",
    "NoHeader",
    "Source",
    "Table",
    "check_size",
    "name_of",
    "read_table",
    "read_text",
    "write_table",
]
