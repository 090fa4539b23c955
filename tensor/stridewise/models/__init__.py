"""`sw.load_model`."""
