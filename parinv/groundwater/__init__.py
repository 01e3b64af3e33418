"""The physics of aquifers."""
