"""The timer and the roofline, which the lab and the benchmarks share."""
