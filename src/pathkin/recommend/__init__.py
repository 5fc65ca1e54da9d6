"""Histories and top-k selection for every method, and the methods that need no training."""
