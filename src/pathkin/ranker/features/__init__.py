"""Candidate features, in named groups. No feature is an id, so any item can be scored.

To add a group, write its kernel in a module of this package, declare it in `layout.FEATURE_GROUPS`
and call it from `compute.compute_features`.
"""

from pathkin.ranker.features.ablation import exclude_feature_groups

__all__ = ["exclude_feature_groups"]
