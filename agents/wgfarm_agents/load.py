"""How much of the host other processes take. A software device has no more than they leave."""

import time

import psutil

# The system counts processor time in ticks of 10 ms.
_COUNTING_ERROR_S = 0.02
_MOST_SHARE = 0.9


class Load:
    """Counts from its creation."""

    def __init__(self) -> None:
        self._began, self._others_before = time.monotonic(), _others_s()

    def slowdown(self) -> float:
        """The factor by which even the best sample may be too slow. A dispatch waits for its last thread."""
        others_s = _others_s() - self._others_before - _COUNTING_ERROR_S
        share = others_s / (time.monotonic() - self._began + _COUNTING_ERROR_S) / (psutil.cpu_count() or 1)
        share = min(max(share, 0.0), _MOST_SHARE)
        return max(min(1 + 3 * share, 2.0), 1 / (1 - share))


def _others_s() -> float:
    times = psutil.cpu_times()
    busy: float = sum(getattr(times, kind, 0.0) for kind in ("user", "nice", "system", "steal"))
    return busy - time.process_time()
