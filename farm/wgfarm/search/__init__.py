"""Searching tunable spaces that are too large to exhaust."""

from wgfarm.search.guided import BATCH, Search

__all__ = ["BATCH", "Search"]
