"""Similarity by titles, attributes or `item_vectors`, and what it gives items without events."""
