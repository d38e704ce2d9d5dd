"""Empirical risk minimisation: I-DIDA's encoder with no penalty, against which the penalties are measured."""

from dyood.methods.method import Method
from dyood.methods.settings import Settings
from dyood.model.blocks.attention_encoder import AttentionEncoder

# Links validate better with more weight decay than the papers'.
DEFAULTS: Settings = {"weight_decay": 1e-3}
NODE_DEFAULTS: Settings = {"width": 32, "weight_decay": 5e-7}


ERM = Method(AttentionEncoder, defaults=DEFAULTS, task_defaults={"node": NODE_DEFAULTS})
