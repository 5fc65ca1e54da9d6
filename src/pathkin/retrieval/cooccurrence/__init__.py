"""Item pairs ranked by shrunk lift. The graph's `length="lift"` uses the same modules."""
