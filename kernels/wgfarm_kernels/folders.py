"""Where wgfarm keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`WGFARM_CACHE`, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("WGFARM_CACHE") or platformdirs.user_cache_dir("wgfarm")).absolute()
