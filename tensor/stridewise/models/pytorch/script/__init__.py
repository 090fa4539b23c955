"""TorchScript, whose code is parsed and turned into steps, and never run."""
