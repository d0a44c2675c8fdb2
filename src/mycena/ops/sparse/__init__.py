"""Sparse matrices. They are made of dense tensors, so they compile and their values have gradients."""
