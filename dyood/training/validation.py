"""The score that picks the epoch, computed where the model is."""

from dataclasses import replace

import torch
from torch import Tensor

from dyood.model.memory import Room
from dyood.model.model import Model
from dyood.model.protocols import Batch, Samples
from dyood.nn import ranks
from dyood.tasks.task import Part, Task


class Validation:
    """Each rank scores its share of a part's samples. Plans and facts are kept for as long as there is room."""

    def __init__(
        self, task: Task, part: Part, model: Model, batch_size: int, place: tuple[int, int], room: Room
    ) -> None:
        self.model, self._score, (rank, world_size) = model.eval(), task.scoring(part, model.device), place
        samples, self._total, self._shared = part.samples, len(part.samples), world_size > 1
        size = batch_size or model.fitting_batch_size(samples.graph, samples.states)
        count = -(-len(samples.states.node) // size) if size else 1
        own = torch.arange(len(samples)).tensor_split(world_size)[rank]
        self._first = sum(map(len, torch.arange(len(samples)).tensor_split(world_size)[:rank]))
        pieces = [samples] if count == world_size == 1 else map(samples.take, own.tensor_split(count))
        self._pieces: list[Batch | Samples] = []
        for piece in pieces:
            batch = model.batch(piece)
            kept = count == 1 or room.holds(batch.plan, batch.x)
            self._pieces.append(batch if kept else replace(piece, facts=batch.features))
        self.replayable = task.scores_on_device and all(isinstance(each, Batch) for each in self._pieces)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        model, parts = self.model.eval(), []
        for piece in self._pieces:
            batch = piece if isinstance(piece, Batch) else model.batch(piece)
            parts.append(model.head(model.encoder(batch.x, batch.plan).z, batch.rows, batch.features))
        logits = parts[0] if len(parts) == 1 else torch.cat(parts)
        if self._shared:
            whole = logits.new_zeros(self._total, *logits.shape[1:])
            whole[self._first : self._first + len(logits)] = logits
            logits = ranks.sum_over_ranks(whole)
        return self._score(logits)
