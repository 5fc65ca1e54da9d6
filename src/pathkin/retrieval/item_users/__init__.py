"""The audience of an item: the users who are most likely to take it next."""
