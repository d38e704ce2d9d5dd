"""A method: the classes of its parts, and its defaults."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dyood.errors import InputError
from dyood.methods.heads import InnerProduct, LinearClassifier
from dyood.methods.model import Model
from dyood.methods.protocols import Encoder, Head, Objective, Problem
from dyood.methods.scaling import FeatureScaler

Setting = bool | int | float | str
Settings = dict[str, Setting]
Part = TypeVar("Part")


@dataclass(frozen=True)
class Method:
    """An encoder, a head for each task, and an objective.

    Attributes:
        link_head, node_head: None for a task that the method cannot do.
        defaults: settings that differ from the parts' own defaults.
        node_defaults: further differences in the node task.
    """

    encoder: type[Encoder]
    objective: type[Objective] = Objective
    link_head: type[Head] | None = InnerProduct
    node_head: type[Head] | None = LinearClassifier
    defaults: Mapping[str, Setting] = field(default_factory=dict)
    node_defaults: Mapping[str, Setting] = field(default_factory=dict)

    def head(self, task: str) -> type[Head] | None:
        return self.link_head if task == "link" else self.node_head

    def own_defaults(self, task: str) -> Settings:
        return {**self.defaults, **(self.node_defaults if task == "node" else {})}

    def build_model(self, problem: Problem, settings: Settings) -> Model:
        head = self.head(problem.task)
        assert head is not None  # choose_method has checked it
        encoder = construct(self.encoder, settings, problem.in_size)
        scaler = construct(FeatureScaler, settings, problem.in_size)
        return Model(scaler, encoder, construct(head, settings, problem, encoder.width))


def declared_settings(*parts: Callable[..., Any]) -> Settings:
    """The keyword-only arguments of some constructors, with their defaults."""
    parameters = [parameter for part in parts for parameter in inspect.signature(part).parameters.values()]
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def construct(part: Callable[..., Part], settings: Settings, *arguments: Any) -> Part:
    """Call a constructor with the settings that it declares."""
    return part(*arguments, **{name: settings[name] for name in declared_settings(part)})


def parse_setting(name: str, value: Setting, default: Setting) -> Setting:
    """A setting's value, from text or from Python, in the type of its default. No setting is negative."""
    text = str(value).strip()
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
            raise InputError(f"the setting {name} must be true or false, got {value!r}")
        return text.lower() in ("true", "yes", "1")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (isinstance(default, int) and not number.is_integer()):
        kind = "whole number" if isinstance(default, int) else "number"
        raise InputError(f"the setting {name} must be a {kind} of at least 0, got {value!r}")
    return type(default)(number)
