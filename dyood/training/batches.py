"""An epoch's batches. Their plans, inputs and facts stay on the model's device for as long as there is room."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.model.memory import Room
from dyood.model.model import Model
from dyood.model.objective import Objective
from dyood.model.protocols import Batch, Block, Plan, Samples
from dyood.ops.resident import resident
from dyood.tasks.task import Task

_FACTS_AT_ONCE, _ROOM_FOR_FACTS = 1 << 17, 1 << 26  # samples, and bytes that must be free for them


class _Plans(NamedTuple):
    encoder: Plan
    objective: Any


@dataclass
class _Kept:
    """What one block has computed."""

    plans: _Plans | None = None
    x: Tensor | None = None
    draws: dict[int, Samples] = field(default_factory=dict)


@dataclass(frozen=True)
class _FixedBlock:
    samples: Samples
    varies, fixed = False, 0

    def draw(self, rng: np.random.Generator) -> Samples:
        return self.samples


class Batches:
    """Cuts a task's samples into ``count`` batches, and gives this rank its part of each.

    A head that reads facts of its samples meets ``draws`` draws of them in turn, so that each is computed once. With
    ``on_device``, the samples of a batch are on the model's device too.
    """

    def __init__(
        self,
        task: Task,
        model: Model,
        objective: Objective,
        count: int,
        draws: int,
        seed: int,
        ranks: tuple[int, int],
        on_device: bool,
        room: Room,
    ) -> None:
        self.task, self.model, self.count, self.seed, self.room = task, model, count, seed, room
        self.objective, (self.rank, self.world_size) = objective, ranks
        self.draws = draws if model.head.reads_facts else 0
        self.on_device = on_device and self.world_size == 1
        self.blocks = task.blocks(count, model.device if self.on_device else torch.device("cpu"))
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
        ahead = self.count > 1 and (self.model.device.type != "cpu" or torch.get_num_threads() > 2)
        with ThreadPoolExecutor(1) as planner:
            waiting = []
            for index, samples in self._samples(number, rng):
                kept = self._kept[index] if index is not None and self.world_size == 1 else _Kept()
                plans: Callable[[], _Plans] = partial(self._plan, samples)
                plans = planner.submit(plans).result if ahead and not kept.plans else plans
                waiting.append((index, samples, kept, plans))
                if len(waiting) > ahead:
                    yield self._batch(*waiting.pop(0))
            yield from (self._batch(*each) for each in waiting)

    def _plan(self, samples: Samples) -> _Plans:
        model = self.model
        return _Plans(
            model.encoder.plan(samples.graph, samples.states, model.device), self.objective.plan(model, samples)
        )

    def _batch(
        self, index: int | None, samples: Samples, kept: _Kept, make_plans: Callable[[], _Plans]
    ) -> tuple[int | None, Batch]:
        model, plans, whole = self.model, kept.plans or make_plans(), self.count == 1  # one batch is in memory anyway
        x = model.inputs(samples.graph, plans.encoder.inputs) if kept.x is None else kept.x
        # Inputs are quicker to compute again than plans, so they get the room that the first epoch's plans leave.
        if kept.x is None and not model.swap and (whole or (kept.plans and self.room.holds(x))):
            kept.x = x
        if not kept.plans and index is not None and self.world_size == 1 and (whole or self.room.holds(plans)):
            kept.plans = plans
        facts, samples = model.head_features(samples), samples.to(model.device) if self.on_device else samples
        rows, target = resident(samples.rows, model.device), resident(samples.target, model.device)
        batch = Batch(samples, plans.encoder, x, rows, target, facts, plans.objective)
        return index if kept.plans else None, batch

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
        known = self._kept[index].draws
        turns = [(number + ahead) % self.draws for ahead in range(self.draws)] if block.varies else [0]
        if turns[0] in known:
            return known[turns[0]]

        def draw(turn: int) -> Samples:
            return self._own_part(block.draw(np.random.default_rng((self.seed, index, turn))))

        # The draws of a small block meet the same nodes, so their facts cost much less together.
        drawn = {turns[0]: (first := draw(turns[0]))}
        same_states = self.world_size == 1
        together = _FACTS_AT_ONCE // max(1, len(first)) if same_states and self.room.left > _ROOM_FOR_FACTS else 0
        drawn |= {turn: draw(turn) for turn in turns[1:together] if turn not in known}
        if first.facts is None and self.model.head.reads_facts:
            shared = block.fixed if same_states else 0
            facts = self._facts([*drawn.values()], shared, next((each.facts for each in known.values()), None))
            drawn = {turn: replace(drawn[turn], facts=own) for turn, own in zip(drawn, facts, strict=True)}
        known |= {turn: each for turn, each in drawn.items() if self.room.holds(each.facts, each.rows)}
        return drawn[turns[0]]

    def _facts(self, draws: list[Samples], shared: int, earlier: Tensor | None) -> Sequence[Tensor | None]:
        """Of some draws, whose first ``shared`` samples are the same, and are also those of the ``earlier`` facts."""
        rows = [draws[0].rows[:, : shared if earlier is None else 0], *(each.rows[:, shared:] for each in draws)]
        if (facts := self.model.head_features(replace(draws[0], rows=torch.cat(rows, dim=1)))) is None:
            return [None] * len(draws)
        common, *own = facts.split([each.shape[1] for each in rows])
        return [torch.cat([common if earlier is None else earlier[:shared], each]) for each in own]


def _shuffled(count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.permutation(count))
