"""Parameters from time series: a job's equations, its records, and the fit of one to the other."""
