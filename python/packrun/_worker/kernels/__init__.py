"""Triton kernels for the narrow layers of compiled models, which leave room for other jobs."""
