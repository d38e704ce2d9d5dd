"""Empirical risk minimisation: I-DIDA's encoder with no penalty, against which the penalties are measured."""

from dyood.methods.attention_encoder import AttentionEncoder
from dyood.methods.method import Method, Settings
from dyood.methods.protocols import Objective

# Validation chose more weight decay than the papers' for links, but not for nodes.
DEFAULTS: Settings = {"weight_decay": 1e-3}
NODE_DEFAULTS: Settings = {"width": 32, "weight_decay": 5e-7}


class TaskLoss(Objective):
    capturable = True


ERM = Method(AttentionEncoder, TaskLoss, defaults=DEFAULTS, node_defaults=NODE_DEFAULTS)
