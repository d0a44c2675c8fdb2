"""Datasets that read rows from somewhere."""
