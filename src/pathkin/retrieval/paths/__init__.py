"""Shortest-path retrieval: the graph of transitions between items, and searches over it."""
