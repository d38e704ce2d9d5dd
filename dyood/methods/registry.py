"""Methods by name, and the settings that a run uses."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from dyood.checks import check_choice
from dyood.errors import InputError
from dyood.methods.settings import Parts, Setting, Settings, declared
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.model.scaling import FeatureScaler
from dyood.registry import TASKS, Registry

DEFAULT_METHOD = "robust"
TRAINED = (
    *("erm", "dida", "idida", "dspa"),
    *("gae", "vgae", "gcrn", "evolvegcn", "dysat", "irm", "vrex", "groupdro", "eerm"),
    *("canet", "span", "sild", "eagle", "dycil", "robust"),
)
# A method is the attribute of its name, in capitals, of a module in this package.
_MODULES = {name: name for name in TRAINED} | {"robust": "robust.method"}
_MODULES |= dict.fromkeys(
    ("linked_before", "recency", "common_neighbours", "preferential_attachment", "cosine"), "rules.links"
)
_MODULES |= dict.fromkeys(("majority", "logistic", "logistic_neighbours"), "rules.nodes")
_MODULES |= dict.fromkeys(("mean", "label_propagation", "end_means", "pair_mean"), "rules.labels")
_MODULES |= {"edgebank": "rules.links"}
METHODS = Registry("method", {name: f"dyood.methods.{module}:{name.upper()}" for name, module in _MODULES.items()})
register_method, get_method, method_names = METHODS.add, METHODS.__getitem__, METHODS.names


def rules_for(task: str) -> list[str]:
    rules = {name: METHODS[name] for name in METHODS.names() if name not in TRAINED}
    return [name for name, method in rules.items() if method.rule and task in method.heads]


class Recipe(NamedTuple):
    """The classes of a run's parts by role, and every setting's value."""

    parts: Parts
    settings: Settings

    def build(self, role: str, *arguments: Any) -> Any:
        own = {each.name: self.settings[key] for key, each in declared(self.parts).items() if each.role == role}
        return self.parts[role](*arguments, **own)

    def build_model(self, problem: Problem) -> Model:
        asked = [problem] if "problem" in inspect.signature(self.parts["encoder"]).parameters else []
        encoder, scaler = self.build("encoder", problem.in_size, *asked), self.build("scaler", problem.in_size)
        return Model(scaler, encoder, self.build("head", problem, encoder.width), TASKS[problem.task].loss)


def method_parts(name: str, task: str, encoder: str) -> Parts:
    method = METHODS[name]
    if method.rule and task not in method.heads:
        raise InputError(f"the method {name} cannot do the {task} task")
    check_choice("the setting encoder", encoder, METHODS.names())
    donor = METHODS[encoder]
    parts = {"task": TASKS[task], "scaler": FeatureScaler, "encoder": donor.encoders.get(task, donor.encoder)}
    return parts | {"head": method.heads.get(task, TASKS[task].head), "objective": method.objective}


def _defaults(name: str, task: str) -> Settings:
    method = METHODS[name]
    return {**method.defaults_for(TASKS[task].like or task), **method.task_defaults.get(task, {})}


def choose_method(name: str, task: str, given: Mapping[str, Setting], others: Parts) -> Recipe:
    """A method with all of its settings: the parts' defaults, then the method's, then those given.

    The setting ``encoder`` names another method, whose encoder replaces this one's and brings its defaults along.
    """
    defaults = _defaults(name, task)
    encoder = str(given.get("encoder", defaults.get("encoder", name))).strip()
    parts = {**others, **method_parts(name, task, encoder)}
    known, settings = declared(parts), Settings()
    for key, each in known.items():
        offered = _defaults(encoder, task) if each.role in ("encoder", "scaler") else defaults
        settings[key] = offered.get(f"{each.role}.{each.name}", offered.get(each.name, each.default))
    for key, value in given.items():
        meant = [full for full, each in known.items() if key in (each.name, f"{each.role}.{each.name}")]
        if len(meant) == 1:
            settings[meant[0]] = known[meant[0]].parse(value)
        elif meant:
            raise InputError(f"several parts of {name} have a setting {key!r}; give {' or '.join(meant)}")
        elif key != "encoder":
            listed = ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))
            raise InputError(f"the method {name} has no setting {key!r}. Its settings are encoder={encoder}, {listed}")
    return Recipe(parts, settings | {"encoder": encoder})
