"""Kernel compilation, the thread pool and the data structures that kernels share."""
