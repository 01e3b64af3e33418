"""Time series from tables and HDF5 files, as batches on one grid of times."""

from parinv.records.files import Reading, read_records
from parinv.records.grid import MAX_VALUES, Records

__all__ = ["MAX_VALUES", "Reading", "Records", "read_records"]
