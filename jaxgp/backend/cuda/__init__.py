"""Translates JAX functions of one program into CUDA kernels, and launches them."""
