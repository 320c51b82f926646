"""Searching tunable spaces that are too large to exhaust. Importing this loads SciPy."""

from wgfarm.search.exploration import Exploration
from wgfarm.search.guided import Search, batch_size
from wgfarm.search.proposal import propose

__all__ = ["Exploration", "Search", "batch_size", "propose"]
