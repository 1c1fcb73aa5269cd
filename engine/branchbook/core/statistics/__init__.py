"""Estimates, confidence intervals, percentiles and clusters of correlated cells."""
