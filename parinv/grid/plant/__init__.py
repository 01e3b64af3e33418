"""Play-in: one plant's model, driven by the voltage that a PMU recorded and scored on its powers."""
