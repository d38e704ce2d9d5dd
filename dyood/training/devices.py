"""Where a run computes: its device, its random numbers, and its place among the ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from dyood.errors import InputError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device; by default this process's GPU if there is one, and else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"--device must be cpu, cuda or cuda:N, got {name!r}") from None
    if device.type == "cpu":
        return torch.device("cpu")
    index = _own_gpu() if device.index is None else device.index
    if device.type != "cuda" or index >= torch.cuda.device_count():
        raise InputError(
            f"--device {device} cannot be used: torch finds the CPU and {torch.cuda.device_count()} GPU(s)"
        )
    return torch.device("cuda", index)


def _own_gpu() -> int:
    """Torch's current device. Under torchrun, a process that is still on GPU 0 takes its local rank's."""
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return current or int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[np.random.Generator]:
    """Seed torch's generators from a key for a block, and yield a NumPy one. The caller's random state is kept."""
    rng = np.random.default_rng(key)
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(int(rng.integers(2**62)))
    try:
        yield rng
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def world() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def gather_from_ranks(value: Any) -> list[Any]:
    """Every rank's value, in order. This also makes the ranks wait for each other."""
    values = [value] * world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def torchrun_group(device: torch.device) -> Iterator[None]:
    """Join the other processes for a block, if torchrun started this one: over NCCL on GPUs, and gloo on CPUs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # In a comparison, a rank may wait for as long as another's runs take.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=7))
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def explained_memory_errors(batch_size: int) -> Iterator[None]:
    """Turn running out of memory into a message that names the options that help."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        batches = f"a --batch-size below {batch_size}" if batch_size else "--batch-size 65536"
        raise InputError(
            f"out of memory. Try {batches}. On graphs with hubs, --set max_neighbors=20 or --set window=5 bounds the "
            "history that the attention encoder reads, and a longer step with --every gives fewer states."
        ) from error
