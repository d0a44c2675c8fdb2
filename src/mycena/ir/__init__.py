"""The graph IR: dtypes, extents, tensor types and graphs. It knows no operator."""
