"""`sw.compile`."""
