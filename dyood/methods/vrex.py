"""VREx (Krueger et al., "Out-of-Distribution Generalization via Risk Extrapolation", ICML 2021)."""

from dataclasses import replace

from torch import Tensor

from dyood.methods.dysat import DYSAT
from dyood.model.blocks.grouped_risk import Grouped, PenalisedRisk
from dyood.nn import ranks


class RiskExtrapolation(PenalisedRisk):
    """Penalises the population variance of the environments' risks. The backbone is DySAT, as in the I-DIDA paper."""

    def penalty(self, grouped: Grouped, risks: Tensor, sizes: Tensor) -> Tensor:
        return ranks.variance_among(risks, sizes, correction=0)


VREX = replace(DYSAT, objective=RiskExtrapolation)
