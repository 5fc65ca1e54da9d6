"""Retrieval methods. They share only `base.py`, and work on integer codes."""
