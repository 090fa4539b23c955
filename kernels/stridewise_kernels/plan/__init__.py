"""Layout decisions shared by all devices, in plain Python."""
