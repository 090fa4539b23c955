"""`torch.export` files, whose graph is JSON."""
