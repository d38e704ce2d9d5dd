"""Reading what earlier releases saved. Files are changed in memory only."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dyood.methods.settings import Settings, declared
from dyood.training.trainer import parts_of

# Settings that came after format 1, at the values that give its models and its training.
_SINCE_FORMAT_1: Settings = {"balance": False, "unit_summaries": False, "steps": 1, "draws": 0, "min_gain": 0.0}
_SINCE_FORMAT_1 |= {"link_counts": False, "earlier_labels": False, "relevance_rate": 1.0, "cluster_newcomers": True}


def upgraded(description: dict[str, Any]) -> dict[str, Any]:
    """A run's description as this release would have written it."""
    if description["format"] > 1:
        return description
    saved = description["settings"]
    known = declared(parts_of(description["method"], description["problem"]["task"], saved["encoder"]))
    # Format 1 gave one value to all the parts that had a setting of that name.
    settings = {key: saved[each.name] for key, each in known.items() if each.name in saved}
    former = {
        key: _SINCE_FORMAT_1[each.name] for key, each in known.items() if each.own and each.name in _SINCE_FORMAT_1
    }
    return description | {"settings": former | settings | {"encoder": saved["encoder"]}, "former_settings": former}


def upgraded_checkpoint(state: Mapping[str, Tensor], learners: nn.Module) -> dict[str, Tensor]:
    """Format 1 kept Adam's moments and the running average as one vector each."""
    state = dict(state)
    if "optimiser.momentum" not in state:
        return state
    trained = {name: weight for name, weight in learners.named_parameters() if weight.requires_grad}
    sizes, steps = [weight.numel() for weight in trained.values()], state.pop("optimiser.steps")
    vectors = (state.pop(f"optimiser.{name}").split(sizes) for name in ("momentum", "second_moment", "average"))
    own = {name.replace("learners.model", "averaged.module"): value for name, value in state.items()}
    state |= own | {"averaged.n_averaged": steps.long()}
    for index, ((name, weight), *parts) in enumerate(zip(trained.items(), *vectors, strict=True)):
        keys = (
            f"optimiser.{index}.exp_avg",
            f"optimiser.{index}.exp_avg_sq",
            name.replace("model", "averaged.module", 1),
        )
        state |= {key: part.view_as(weight) for key, part in zip(keys, parts, strict=True)}
        state[f"optimiser.{index}.step"] = steps.float()
    return state
