"""Files as people save them: tables, times, records, wells and rasters."""
