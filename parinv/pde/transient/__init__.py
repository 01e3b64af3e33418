"""PDEs in time, and the records of their wells.

drives ─▶ Hydrographs: the mean, by a `Response` or a `Stepper` ─▶ residuals ─▶ Curves, or Bands of frequencies
random forcing ─▶ Response: exact second moments ──────────────────────────────────────┘
"""
