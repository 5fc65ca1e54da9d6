"""Array persistence, and the strings and ids that are stored as arrays."""
