"""Unknowns, their objective, and the optimisers that minimise it."""
