"""Jobs that correct a model whose states are partly hidden."""
