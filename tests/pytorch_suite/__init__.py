"""Every op, loss, layer and optimizer, held to PyTorch in float64, or else to its paper."""
