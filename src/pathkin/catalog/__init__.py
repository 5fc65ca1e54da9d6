"""Items: their ids, titles and attributes, filters over them, and title search."""
