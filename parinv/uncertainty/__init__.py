"""Posteriors, forecasts and verification."""
