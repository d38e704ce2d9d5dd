"""Empirical risk minimisation: I-DIDA's encoder with no penalty, against which the penalties are measured."""

from dyood.methods.attention_encoder import AttentionEncoder
from dyood.methods.method import Method, Settings
from dyood.methods.protocols import Objective

NODE_DEFAULTS: Settings = {"width": 32}


class TaskLoss(Objective):
    capturable = True


ERM = Method(AttentionEncoder, TaskLoss, node_defaults=NODE_DEFAULTS)
