"""VGAE (Kipf and Welling, Variational Graph Auto-Encoders, arXiv 1611.07308)."""

from torch import Tensor

from dyood.methods.gae import GraphAutoEncoder
from dyood.methods.method import Method
from dyood.model.blocks.layers import draw_gaussian, gaussian_kl
from dyood.model.protocols import Encoding, Plan

_LARGEST_LOG_SD = 10.0  # keeps the variance finite


class VariationalGraphAutoEncoder(GraphAutoEncoder):
    """GAE whose last layer gives a mean and a log deviation (Kipf and Welling, 2016).

    Training draws ``z`` from that Gaussian and adds ``kl_weight`` * its divergence from N(0, I). Prediction uses the
    mean.
    """

    outputs = 2

    def __init__(self, in_size: int, *, width: int = 16, layers: int = 2, kl_weight: float = 1e-4) -> None:
        super().__init__(in_size, width=width, layers=layers)
        self.kl_weight = kl_weight

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        mean, log_sd = self.gcn(x, plan.work).chunk(2, dim=1)
        log_sd = log_sd.clamp_max(_LARGEST_LOG_SD)
        return Encoding(draw_gaussian(mean, log_sd, self.training), penalty=self.kl_weight * gaussian_kl(mean, log_sd))


VGAE = Method(VariationalGraphAutoEncoder, task_defaults={"node": {"width": 32}})
