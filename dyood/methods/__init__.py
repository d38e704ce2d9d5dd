"""Methods, each an encoder, a head and an objective, and the protocols for writing your own."""

from dyood.methods.attention_encoder import AttentionEncoder
from dyood.methods.method import Method
from dyood.methods.model import Model, Prediction
from dyood.methods.protocols import Batch, Encoder, Encoding, Head, Objective, Plan, Problem, Samples, Task
from dyood.methods.registry import get_method, method_names, register_method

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
