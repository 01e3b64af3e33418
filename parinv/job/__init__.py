"""Job files: their schema, the problems built from them, and what a run leaves behind."""
