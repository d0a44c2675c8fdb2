"""Capture: turns Python functions into graphs, with guards on everything that they read."""
