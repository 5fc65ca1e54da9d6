"""The protocols, baselines and peer of the real-log tables in accuracy.py."""
