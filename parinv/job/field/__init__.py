"""Jobs that recover a field from wells."""
