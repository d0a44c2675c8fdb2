"""Running on an NVIDIA GPU. Nothing here is imported until one is asked for."""
