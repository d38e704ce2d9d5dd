"""Peak memory of a block of code."""

import ctypes
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch


@contextmanager
def memory_growth(device: torch.device, interval: float = 0.02) -> Iterator[list[int]]:
    """How far a block raises the GPU's allocated bytes, or on the CPU the process's resident bytes, at the most.

    The answer is in the yielded list once the block ends. Resident bytes are sampled every ``interval`` seconds.
    """
    gc.collect()
    growth = [0]
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield growth
        growth[0] = torch.cuda.max_memory_allocated(device) - before
        return
    # Pages that glibc has kept from earlier runs would hide this one's use.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    process, done = psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(interval):
            growth[0] = max(growth[0], process.memory_info().rss - before)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield growth
    finally:
        done.set()
