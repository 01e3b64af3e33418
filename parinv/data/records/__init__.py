"""Time series from tables and HDF5 files, as batches on one grid of times."""

from parinv.data.records.clock import Clock
from parinv.data.records.files import read_records
from parinv.data.records.grid import evened
from parinv.data.records.records import MAX_VALUES, Records

__all__ = ["MAX_VALUES", "Clock", "Records", "evened", "read_records"]
