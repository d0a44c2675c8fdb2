"""Tensors, parameters and the dispatch of operators on them."""
