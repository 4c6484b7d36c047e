"""The processor's cores."""

import os


def usable_cores() -> int:
    """The number of cores that this process may use, which a scheduler such as Slurm limits."""
    limited = hasattr(os, "sched_getaffinity")
    return (len(os.sched_getaffinity(0)) if limited else os.cpu_count()) or 1
