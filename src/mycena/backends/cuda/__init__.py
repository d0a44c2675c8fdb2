"""Code for NVIDIA GPUs: each routine is written for the threads of a block, and each tile is a block."""
