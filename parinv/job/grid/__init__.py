"""Jobs of kind "grid": a PSS/E case and PMU records."""
