"""Methods by name, and the settings that a run uses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module

from dyood.checks import check_choice
from dyood.errors import InputError
from dyood.methods.code_digest import code_digest
from dyood.methods.method import Method, Setting, Settings, declared_settings, parse_setting
from dyood.methods.scaling import FeatureScaler

DEFAULT_METHOD = "robust"

# A method is the attribute of its name, in capitals, of a module in this package. Modules load when they are first
# used, which keeps start-up short.
TRAINED = (
    *("erm", "dida", "idida", "dspa"),
    *("gae", "vgae", "gcrn", "evolvegcn", "dysat", "irm", "vrex", "groupdro", "eerm"),
    *("canet", "span", "sild", "eagle", "dycil", "robust"),
)
RULES = {
    "link": ("linked_before", "recency", "common_neighbours", "preferential_attachment", "cosine"),
    "node": ("majority", "logistic", "logistic_neighbours"),
}
_MODULES = {name: name for name in TRAINED} | {name: f"{task}_rules" for task in RULES for name in RULES[task]}
_registered: dict[str, Method] = {}
_digests: dict[str, str] = {}


def register_method(name: str, method: Method) -> None:
    """Make a method of your own available by name, to train, compare and load runs with."""
    if not (name.isidentifier() and name.isascii()) or name in _MODULES:
        raise InputError(f"a new method needs a name of letters, digits and _ that dyood does not use, got {name!r}")
    _registered[name] = method
    _digests.pop(name, None)


def plugin_digests(*names: str) -> dict[str, str]:
    """A digest of the code of each of these methods that is the user's own."""
    own = {name: _registered[name] for name in names if name in _registered}
    for name, method in own.items():
        if name not in _digests:  # taken once, since training may change the globals that the code reads
            _digests[name] = code_digest(method.encoder, method.objective, method.link_head, method.node_head)
    return {name: _digests[name] for name in own}


def former_settings(saved: Settings) -> Settings:
    """The settings that an encoder has gained since a run was saved, at the values that give that run's model."""
    former = {"balance": False} | getattr(get_method(str(saved["encoder"])).encoder, "former_settings", {})
    return {key: value for key, value in former.items() if key not in saved}


def method_names() -> list[str]:
    return [*_MODULES, *_registered]


def get_method(name: str) -> Method:
    if name in _registered:
        return _registered[name]
    if name not in _MODULES:
        raise InputError(
            f"there is no method {name!r}. The methods are {', '.join(method_names())}. "
            "Load one of your own with --plugin FILE, or with register_method."
        )
    return getattr(import_module(f"dyood.methods.{_MODULES[name]}"), name.upper())


def choose_method(name: str, task: str, given: Mapping[str, Setting], training: Settings) -> tuple[Method, Settings]:
    """A method and all of its settings: the parts' defaults, then the method's, then those given.

    The setting ``encoder`` names another method, whose encoder replaces this one's and brings its defaults along.
    ``training`` holds the defaults of the training loop.
    """
    method = get_method(name)
    head = method.head(task)
    if head is None:
        raise InputError(f"the method {name} cannot do the {task} task")
    defaults = method.own_defaults(task)
    encoder_name = str(given.get("encoder", defaults.get("encoder", name))).strip()
    if encoder_name != name:
        check_choice("the setting encoder", encoder_name, method_names())
        donor = get_method(encoder_name)
        method = replace(method, encoder=donor.encoder)
        of_encoder = declared_settings(donor.encoder, FeatureScaler)
        defaults |= of_encoder | {key: value for key, value in donor.own_defaults(task).items() if key in of_encoder}
    settings = training | declared_settings(FeatureScaler, method.encoder, head, method.objective)
    settings |= {key: value for key, value in defaults.items() if key in settings} | {"encoder": encoder_name}
    for key, value in given.items():
        if key not in settings:
            known = ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))
            raise InputError(f"the method {name} has no setting {key!r}. Its settings are {known}")
        settings[key] = parse_setting(key, value, settings[key])
    return method, settings
