"""Item-item cosine similarity: each item is a vector over users, and event order is ignored."""
