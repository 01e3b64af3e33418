"""Time series from tables and HDF5 files, as batches on one grid of times."""

from parinv.records.clock import Clock
from parinv.records.files import read_records
from parinv.records.records import MAX_VALUES, Records
from parinv.records.stamps import Reading

__all__ = ["MAX_VALUES", "Clock", "Reading", "Records", "read_records"]
