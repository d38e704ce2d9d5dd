"""Methods, each an encoder, a head and an objective, and the protocols for writing your own.

docs/idida.md, docs/objectives.md and docs/encoders.md say where each method departs from its paper.
"""

from dyood.methods.method import Method
from dyood.methods.registry import get_method, method_names, register_method
from dyood.model.blocks.attention_encoder import AttentionEncoder
from dyood.model.model import Head, Model, Prediction
from dyood.model.objective import Objective
from dyood.model.protocols import Batch, Encoder, Encoding, Plan, Problem, Samples, Task

__all__ = [
    "AttentionEncoder",
    "Batch",
    "Encoder",
    "Encoding",
    "Head",
    "Method",
    "Model",
    "Objective",
    "Plan",
    "Prediction",
    "Problem",
    "Samples",
    "Task",
    "get_method",
    "method_names",
    "register_method",
]
