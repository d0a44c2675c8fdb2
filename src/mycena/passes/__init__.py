"""The passes that turn a captured graph into a plan of kernels over an arena."""
