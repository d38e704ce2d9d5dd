"""An encoder and an objective of your own, compared with the built-in methods.

Run it as `python examples/own_method.py`, or use it from the command line:

    dyood compare --dataset demo --plugin examples/own_method.py --methods mlp,focal --out comparison
"""

import torch
from torch import Tensor, nn

import dyood
from dyood.data import DynamicGraph, States
from dyood.methods import AttentionEncoder, Batch, Encoder, Encoding, Method, Model, Objective, Plan, Problem
from dyood.nn.ranks import batch_mean


class FeaturesOnly(Encoder):
    """Ignores the links. Keyword-only arguments become settings, so `--set width=32` works."""

    def __init__(self, in_size: int, *, width: int = 16) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.Sequential(nn.Linear(in_size, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        return Plan(inputs=states, work=None)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        return Encoding(self.layers(x))


class Focal(Objective):
    """Weights the samples that the model gets wrong more heavily."""

    def __init__(self, problem: Problem, width: int, *, focus: float = 2.0) -> None:
        super().__init__(problem, width)
        self.focus = focus

    def forward(self, model: Model, batch: Batch) -> Tensor:
        prediction = model(batch)
        doubt = 1 - (-prediction.losses).exp()
        return batch_mean(doubt**self.focus * prediction.losses) + prediction.regulariser


dyood.register_method("mlp", Method(FeaturesOnly))
dyood.register_method("focal", Method(AttentionEncoder, Focal))

if __name__ == "__main__":
    demo = dyood.load_dataset("demo")
    print(dyood.compare(demo, ["mlp", "focal"], out="comparison", seeds=2, settings={"epochs": 30}).text())
