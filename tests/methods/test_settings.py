import pytest
from method_checks import small_dataset

from dyood import InputError, Trainer, load_run, register_method, train
from dyood.methods import AttentionEncoder, Method, Objective
from dyood.methods.registry import METHODS
from dyood.training.migrations import upgraded


class Noisy(Objective):
    def __init__(
        self,
        problem,
        width,
        *,
        dropout: float = 0.9,
        shift=0.0,
        cap: int | None = None,
        sizes: tuple[int, ...] = (4, 2),
    ):
        super().__init__(problem, width)
        self.given, self.calls = {"dropout": dropout, "shift": shift, "cap": cap, "sizes": sizes}, []

    def start_epoch(self, epoch):
        self.calls.append(epoch)

    def end_epoch(self):
        self.calls.append("end")


@pytest.fixture(autouse=True)
def noisy(monkeypatch):
    monkeypatch.setattr(METHODS, "added", {})
    register_method("noisy", Method(AttentionEncoder, Noisy))


def trainer(settings=None):
    return Trainer(small_dataset(), "noisy", settings, device="cpu")


def test_each_part_keeps_its_own_value():
    for settings, expected in [({}, (0, 0.9)), ({"encoder.dropout": 0.1, "objective.dropout": "0.2"}, (0.1, 0.2))]:
        built = trainer(settings)
        assert (built.model.encoder.network.dropout, built.objective.given["dropout"]) == expected
    with pytest.raises(InputError, match="give encoder.dropout or objective.dropout"):
        trainer({"dropout": 0.5})


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("shift", "-1.5", -1.5),
        ("cap", "7", 7),
        ("cap", "none", None),
        ("cap", None, None),
        ("sizes", "8,4,2", (8, 4, 2)),
        ("sizes", "8 4", (8, 4)),
        ("sizes", [3], (3,)),
    ],
)
def test_negative_optional_and_tuple_settings(key, given, value, tmp_path):
    assert trainer({key: given}).objective.given[key] == value
    for resume in (False, True):
        train(small_dataset(), "noisy", settings={key: given, "epochs": 1}, out=tmp_path, resume=resume, progress=False)
    assert load_run(tmp_path).settings[key] == value


@pytest.mark.parametrize("settings", [{"lr": -1}, {"cap": "many"}, {"sizes": "1,x"}, {"sizes": "1.5"}])
def test_wrong_values_are_named(settings):
    with pytest.raises(InputError, match=f"setting {next(iter(settings))} must be"):
        trainer(settings)


def test_format_1_gave_a_shared_name_to_both_parts():
    saved = {
        "format": 1,
        "method": "noisy",
        "problem": {"task": "link"},
        "settings": {"encoder": "noisy", "dropout": 0.9},
    }
    shared = {key: value for key, value in upgraded(saved)["settings"].items() if "dropout" in key}
    assert shared == {"encoder.dropout": 0.9, "objective.dropout": 0.9}


def test_an_objective_hears_of_each_epoch():
    built = trainer({"epochs": 2, "batch_size": 100})
    built.fit()
    assert built.objective.calls == [1, "end", 2, "end"]
