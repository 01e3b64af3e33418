"""Models that are equations in time, beside records of what they gave."""
