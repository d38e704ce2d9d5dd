"""An epoch's batches. Their plans, inputs and facts stay on the model's device for as long as there is room."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dyood.model.memory import Room
from dyood.model.model import Model
from dyood.model.protocols import Batch, Block, Plan, Samples
from dyood.ops.states import States
from dyood.tasks.task import Task


@dataclass
class _Kept:
    """What one block has computed."""

    plan: Plan | None = None
    x: Tensor | None = None
    draws: dict[int, Samples] = field(default_factory=dict)
    states: States | None = None


@dataclass(frozen=True)
class _FixedBlock:
    samples: Samples
    varies, fixed = False, 0

    def draw(self, rng: np.random.Generator) -> Samples:
        return self.samples


class Batches:
    """Cuts a task's samples into ``count`` batches, and gives this rank its part of each.

    A head that reads facts of its samples meets ``draws`` draws of them in turn, so that each is computed once. With
    ``resident``, the samples of a batch are on the model's device too.
    """

    def __init__(
        self,
        task: Task,
        model: Model,
        count: int,
        draws: int,
        seed: int,
        ranks: tuple[int, int],
        resident: bool,
        room: Room,
    ) -> None:
        self.task, self.model, self.count, self.seed, self.room = task, model, count, seed, room
        self.rank, self.world_size = ranks
        self.draws = draws if model.head.reads_facts else 0
        self.resident = resident and self.world_size == 1
        self.blocks = task.blocks(count, model.device if self.resident and not self.draws else torch.device("cpu"))
        if self.blocks is None:
            self.blocks = self._fixed_blocks()
        self._kept = [_Kept() for _ in range(len(self.blocks) if self.blocks else 1)]

    def _fixed_blocks(self) -> Sequence[Block] | None:
        """Samples that never change keep their batches, if those have neighbourhoods to plan."""
        rng = np.random.default_rng(self.seed)
        samples = self.task.draw(rng)
        if samples is not self.task.draw(rng):
            return None
        if self.count == 1:
            return [_FixedBlock(samples)]
        blocks = [_FixedBlock(samples.take(index)) for index in _shuffled(len(samples), rng).tensor_split(self.count)]
        plan = self.model.encoder.plan(samples.graph, blocks[0].samples.states, self.model.device)
        return blocks if plan.work is not None else None

    def epoch(self, number: int, rng: np.random.Generator) -> Iterator[tuple[int | None, Batch]]:
        """Yields each batch, with a number that it shares with those of the same plan and shapes, if it has one."""
        # While a GPU or many cores take a step, one core plans the next.
        ahead = self.count > 1 and (self.model.device.type == "cuda" or torch.get_num_threads() > 2)
        with ThreadPoolExecutor(1) as planner:
            waiting = []
            for index, samples in self._samples(number, rng):
                kept = self._kept[index] if index is not None and self.world_size == 1 else _Kept()
                plan: Callable[[], Plan] = partial(
                    self.model.encoder.plan, samples.graph, samples.states, self.model.device
                )
                waiting.append((index, samples, kept, planner.submit(plan).result if ahead and not kept.plan else plan))
                if len(waiting) > ahead:
                    yield self._batch(*waiting.pop(0))
            yield from (self._batch(*each) for each in waiting)

    def _batch(
        self, index: int | None, samples: Samples, kept: _Kept, make_plan: Callable[[], Plan]
    ) -> tuple[int | None, Batch]:
        model, plan = self.model, kept.plan or make_plan()
        x = model.inputs(samples.graph, plan.inputs) if kept.x is None or model.swap else kept.x
        facts, states = model.head_features(samples), kept.states or samples.states
        states = States(*(each.to(model.device) for each in states)) if self.resident else states
        # One batch is in memory anyway.
        if (
            kept.plan is None
            and index is not None
            and self.world_size == 1
            and (self.count == 1 or self.room.holds(plan, x))
        ):
            kept.plan, kept.x, kept.states = plan, x, states
        rows, target = samples.rows.to(model.device), samples.target.to(model.device)
        if self.resident:
            samples = replace(samples, states=states, rows=rows, target=target)
        return index if kept.plan else None, Batch(samples, plan, x, rows, target, facts)

    def _samples(self, number: int, rng: np.random.Generator) -> Iterator[tuple[int | None, Samples]]:
        if self.blocks is None:
            samples = self.task.draw(rng)
            if self.count == 1:
                yield 0, self._own_part(samples)
                return
            for index in _shuffled(len(samples), rng).tensor_split(self.count):
                yield None, samples.take(index.tensor_split(self.world_size)[self.rank])
            return
        for index in rng.permutation(len(self.blocks)).tolist():
            block = self.blocks[index]
            yield (
                index,
                self._with_facts(index, block, number)
                if self.draws or not block.varies
                else self._own_part(block.draw(rng)),
            )

    def _own_part(self, samples: Samples) -> Samples:
        return (
            samples
            if self.world_size == 1
            else samples.take(torch.arange(len(samples)).tensor_split(self.world_size)[self.rank])
        )

    def _with_facts(self, index: int, block: Block, number: int) -> Samples:
        turn, known = number % self.draws if block.varies else 0, self._kept[index].draws
        if turn in known:
            return known[turn]
        samples = self._own_part(block.draw(np.random.default_rng((self.seed, index, turn))))
        if samples.facts is None:
            earlier = next(iter(known.values())).facts if known and self.world_size == 1 else None
            fixed = 0 if earlier is None else block.fixed
            facts = self.model.head_features(replace(samples, rows=samples.rows[:, fixed:]))
            if earlier is not None and facts is not None:
                facts = torch.cat([earlier[:fixed], facts])
            samples = replace(samples, facts=facts)
        if self.resident and (samples.facts is not None or not self.model.head.reads_facts):
            samples = replace(
                samples, rows=samples.rows.to(self.model.device), target=samples.target.to(self.model.device)
            )
        if self.room.holds(samples.facts, samples.rows):
            known[turn] = samples
        return samples


def _shuffled(count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.permutation(count))
