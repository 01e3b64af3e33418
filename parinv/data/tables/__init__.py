"""The one reader of tables, as people save them, and the writer of CSV."""

from parinv.data.tables.files import MAX_BYTES, check_size, read_text, write_table
from parinv.data.tables.layout import NoHeader, read_table
from parinv.data.tables.table import Table

__all__ = ["MAX_BYTES", "NoHeader", "Table", "check_size", "read_table", "read_text", "write_table"]
