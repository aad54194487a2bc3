"""The cores that this process has."""

import contextlib
import os
from pathlib import Path


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may run on, or as many as its container's quota keeps busy."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    count = len(allowed) or os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such cgroup, or its quota is "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            count = min(count, -(-quota // period)) if quota > 0 else count
    return count
