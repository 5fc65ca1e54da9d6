"""Personas: each user is a set of weighted vectors, one per cluster of similar history windows."""
