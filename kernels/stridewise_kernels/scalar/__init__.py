"""Scalar functions and reducers, each written once for every device and vector width."""
