"""Cells: layers, losses and optimisers."""
