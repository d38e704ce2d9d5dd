import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from method_checks import community_graph, small_dataset
from objective_checks import flat_gradient
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from dyood import Dataset, DynamicGraph, InputError, Trainer, load_run, load_tables, train
from dyood.data import NodeLabels
from dyood.methods.registry import TRAINED
from dyood.ops import native
from dyood.training.devices import choose_device, explained_memory_errors, seeded
from dyood.training.trainer import Epoch

pytestmark = pytest.mark.usefixtures("command_line_wording")


def weights(data, method="idida", seed=0, device="cpu", **settings):
    trainer = Trainer(data, method, {"epochs": 6} | settings, seed, device)
    trainer.fit()
    return torch.cat([tensor.flatten() for tensor in trainer.model.state_dict().values()])


def link_rows(seed, years, field, prefix="n"):
    rng = np.random.default_rng(seed)
    return [(f"{prefix}{a}", f"n{b}", year, field) for year in years for a, b in rng.integers(40, size=(60, 2))]


@pytest.mark.parametrize("negatives", ["active", "uniform", "historical"])
def test_test_period_and_held_out_links_do_not_affect_the_weights(negatives):
    def load(seed, prefix):
        rows = link_rows(0, range(2000, 2005), "kept") + link_rows(seed, range(2005, 2007), "kept", prefix)
        rows += link_rows(seed + 1, range(2000, 2007), "out", prefix)
        table = dict(zip(("source", "target", "year", "field"), map(list, zip(*rows, strict=True)), strict=True))
        return load_tables(table, holdout="field=out", split="4,1,2")

    first, second = load(1, "n"), load(5, "n1_new")
    assert first.graph.num_nodes < second.graph.num_nodes
    assert torch.equal(weights(first, negatives=negatives), weights(second, negatives=negatives))


@pytest.mark.parametrize("task", ["link", "node"])
def test_the_seed_fixes_everything_and_leaves_the_callers_generator_alone(device, task):
    state = torch.get_rng_state()
    first = weights(small_dataset(task), device=device, dropout=0.1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(99)
    assert torch.equal(weights(small_dataset(task), device=device, dropout=0.1), first)
    assert not torch.equal(weights(small_dataset(task), seed=1, device=device, dropout=0.1), first)


@pytest.mark.parametrize("task", ["link", "node"])
def test_the_gpu_code_path_gives_the_cpus_gradient(task):
    def gradient():
        trainer = Trainer(small_dataset(task), "idida", device="cpu")
        with seeded(trainer.device, 0) as rng:
            return flat_gradient(trainer, trainer.objective(trainer.model, next(trainer.batches(rng))))

    expected = gradient()
    with native.cpu_backend(native.EMULATED_GPU):
        torch.testing.assert_close(gradient(), expected)


@pytest.mark.parametrize("batch_size", [0, 100])
def test_training_stops_early_and_restores_the_best_epoch(batch_size):
    run = train(small_dataset(), "erm", settings={"patience": 4, "lr": 0.1, "batch_size": batch_size}, progress=False)
    best = max(run.log, key=lambda epoch: epoch.validation)
    assert run.metrics["best_epoch"] == best.epoch == len(run.log) - 4
    assert run.metrics["validation"]["auc"] == pytest.approx(best.validation)


@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize(
    "ablation",
    [
        {"environment_weight": 0},
        {"intervention_weight": 0},
        {"disentangle": False},
        {"sampling": "spatial"},
        {"sampling": "temporal"},
    ],
)
def test_each_ablation_changes_the_loss(task, ablation):
    def first_loss(**settings):
        return Trainer(small_dataset(task), "idida", {"intervention_weight": 1e3} | settings).run_epoch().loss

    assert first_loss(**ablation) != first_loss()


def test_idida_without_its_penalties_is_dida_and_then_erm():
    data = small_dataset()
    assert torch.equal(weights(data, environment_weight=0), weights(data, "dida"))
    assert torch.equal(weights(data, "dida", intervention_weight=0), weights(data, "erm"))


def test_the_variant_classifier_learns_without_changing_the_encoder():
    def gradients(method, **settings):
        trainer = Trainer(small_dataset("node"), method, settings, device="cpu")
        batch = next(trainer.batches(np.random.default_rng(0)))
        return flat_gradient(trainer, trainer.objective(trainer.model, batch))

    plain, with_head = gradients("erm"), gradients("dida", intervention_weight=1e-12)
    torch.testing.assert_close(with_head[: len(plain)], plain)
    assert with_head[len(plain) :].abs().sum() > 0


def test_mini_batches_add_up_to_the_full_gradient_of_the_links():
    def gradient(size):
        trainer, total = Trainer(small_dataset(), "erm", {"batch_size": size}), 0
        for batch in trainer.batches(np.random.default_rng(0)):
            assert len(batch.target) <= (size or len(batch.target))
            total = total + flat_gradient(trainer, trainer.model(batch).losses @ batch.target)
        return total

    torch.testing.assert_close(gradient(50), gradient(0), atol=1e-4, rtol=1e-4)


def test_the_batch_size_follows_the_memory(monkeypatch):
    def batches():
        return list(Trainer(small_dataset(), "erm", device="cpu").batches(np.random.default_rng(0)))

    (whole,) = batches()
    monkeypatch.setattr("dyood.model.memory._HOST_BYTES", 300_000)
    monkeypatch.setattr("dyood.model.memory._SMALLEST_BATCH", 8)
    parts = batches()
    assert len(parts) > 2
    assert sum(part.target.sum() for part in parts) == whole.target.sum()


def test_what_is_kept_between_epochs_does_not_change_the_result(monkeypatch):
    kept = weights(small_dataset(), "robust", batch_size=100, draws=2)
    monkeypatch.setattr("dyood.model.memory._HOST_BYTES", 0)
    torch.testing.assert_close(weights(small_dataset(), "robust", batch_size=100, draws=2), kept)


def test_gains_below_min_gain_do_not_prolong_training():
    def last_epoch(*scores):
        trainer = Trainer(small_dataset(), "erm", {"min_gain": 0.001, "patience": 3})
        trainer.log = [Epoch(number, 0.0, score, 0.0) for number, score in enumerate(scores, 1)]
        return trainer.last_epoch

    assert last_epoch(0.7, 0.7004, 0.7008) == 4
    assert last_epoch(0.7, 0.7006, 0.7012) == 6
    assert last_epoch(0.999, 0.9991, 0.9992) == 6


def test_mini_batch_training_keeps_the_averaged_weights():
    trainer = Trainer(small_dataset(), "erm", {"batch_size": 100, "epochs": 1})
    trainer.run_epoch()
    last = [weight.clone() for weight in trainer.trained]
    trainer.fit()
    assert not all(map(torch.equal, trainer.trained, last))
    assert all(map(torch.equal, trainer.trained, trainer._average.parameters()))


def test_metrics_do_not_depend_on_the_batch_size():
    trainer = Trainer(small_dataset(), "erm")
    whole, batched = trainer.task.evaluate(trainer.model), trainer.task.evaluate(trainer.model, batch_size=7)
    for name in ("auc", "average_precision", "mrr"):
        assert batched["test"][name] == pytest.approx(whole["test"][name], abs=1e-4)


def test_evaluation_negatives_are_the_same_for_every_method_seed_and_split():
    other = replace(small_dataset(), split=Dataset.from_graph(small_dataset().graph, split=(3, 1, 2)).split)
    first, second = Trainer(small_dataset(), "erm", seed=0).task, Trainer(other, "dida", seed=3).task
    part = second.part(other.graph, range(4, 6))
    assert torch.equal(first.part(first.graph, range(5, 6)).samples.nodes, part.samples.nodes[:, part.spans()[1]])


def test_a_data_sets_stored_negatives_are_used():
    stored = [torch.tensor([[0, 1], [58, 59]])] * 6
    run = train(
        replace(small_dataset(), shifted=None, negatives={"graph": stored}),
        "erm",
        settings={"epochs": 1},
        progress=False,
    )
    assert (run.metrics["negatives"], run.metrics["test"]["negatives"]) == ("stored", 2)


def test_empty_snapshots_keep_their_place_and_have_no_metric():
    graph = community_graph(features=False)
    spread = graph.replace(edge_time=torch.tensor([1, 2, 4, 5, 6, 8])[graph.edge_time], num_snapshots=10)
    run = train(Dataset.from_graph(spread, split=(5, 1, 4)), "idida", settings={"epochs": 3}, progress=False)
    scores = [row["auc"] for row in run.metrics["test"]["snapshots"]]
    assert [score is None for score in scores] == [False, True, False, True]
    assert run.metrics["test"]["auc"] == pytest.approx((scores[0] + scores[2]) / 2)
    assert all(np.isfinite(epoch.loss) for epoch in run.log)
    with pytest.raises(InputError, match="validation snapshots"):
        Trainer(Dataset.from_graph(spread, split=(3, 1, 4)))


def test_changing_features_with_a_node_that_leaves():
    x = torch.randn(6, 60, 3)
    x[3:, 7], x[:, :, 2] = torch.nan, 1e30
    run = train(community_graph().replace(features=x), "idida", settings={"epochs": 3}, progress=False)
    assert np.isfinite(run.metrics["test"]["auc"])


def test_seen_and_cold_links_are_scored_apart():
    graph = community_graph(features=False)
    newcomers = torch.where(
        (graph.edge_time == 5) & (graph.edge_index[1] > 50), graph.edge_index + 60, graph.edge_index
    )
    test = train(
        graph.replace(edge_index=newcomers, num_nodes=120), "erm", settings={"epochs": 1}, progress=False
    ).metrics["test"]
    assert test["cold"]["links"] == (newcomers[0] >= 60).sum()
    assert test["cold"]["links"] + test["seen"]["links"] == test["links"]


def test_a_complete_graph_is_refused():
    pairs = torch.triu_indices(5, 5, 1)
    with pytest.raises(InputError, match="complete graph"):
        Trainer(Dataset.from_graph(DynamicGraph(pairs.repeat(1, 5), torch.arange(5).repeat_interleave(10))))


def test_a_class_that_training_never_saw_is_an_error_and_is_reported():
    graph = community_graph()
    labels = graph.labels
    novel = NodeLabels(
        labels.node, labels.time, torch.where(labels.time == 5, 0, labels.target + 1), ("new", *labels.classes)
    )
    data = Dataset.from_graph(graph.replace(labels=novel), split=(4, 1, 1), task="node")
    test = train(data, "idida", settings={"epochs": 3}, progress=False).metrics["test"]
    assert (test["accuracy"], test["unseen_class_nodes"]) == (0, 9)
    assert torch.equal(weights(data), weights(small_dataset("node")))


def test_a_directed_graph_gets_an_asymmetric_decoder():
    run = train(community_graph(directed=True), "erm", settings={"epochs": 5}, progress=False)
    forward, backward = run.predict([("1", "2"), ("2", "1")])["score"]
    assert forward != backward


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"widht": 8}, "no setting 'widht'.*width=16"),
        ({"width": "wide"}, "width must be a whole number"),
        ({"lr": "nan"}, "lr must be a number"),
        ({"epochs": 0}, "epochs must be"),
        ({"negatives": "hard"}, "negatives must be one of"),
        ({"disentangle": "maybe"}, "true or false"),
        ({"lr": 1e30}, "lower rate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        train(small_dataset(), "idida", settings=settings, progress=False)


def test_running_out_of_memory_names_the_option_that_helps():
    with pytest.raises(InputError, match="--batch-size"), explained_memory_errors(0):
        torch.empty(1 << 50)


@pytest.mark.parametrize(
    ("name", "current", "local_rank", "index"),
    [("cuda", 2, None, 2), (None, 2, None, 2), ("cuda", 0, "3", 3), ("cuda", 2, "1", 2), ("cuda:1", 2, "3", 1)],
)
def test_cuda_means_the_current_device_or_the_local_ranks(monkeypatch, name, current, local_rank, index):
    state = {"is_available": True, "is_initialized": True, "device_count": 4, "current_device": current}
    for function, value in state.items():
        monkeypatch.setattr(torch.cuda, function, lambda value=value: value)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert choose_device(name) == torch.device("cuda", index)


@pytest.mark.parametrize("settings", [{}, {"batch_size": 200}])
def test_schedulers_and_clipping_work(settings):
    trainer, norms = Trainer(small_dataset(), "idida", settings | {"epochs": 3}, device="cpu"), []
    trainer.optimiser.register_step_pre_hook(lambda *_: norms.append(clip_grad_norm_(trainer.trained, 1e-3)))
    scheduler = torch.optim.lr_scheduler.LambdaLR(trainer.optimiser, lambda epoch: float(epoch < 1))
    weights = []
    trainer.fit(lambda _: (scheduler.step(), weights.append(parameters_to_vector(trainer.trained).detach())))
    assert (
        min(norms)
        > 1e-3
        == pytest.approx(float(parameters_to_vector(each.grad for each in trainer.trained).norm()), 1e-3)
    )
    assert torch.equal(weights[0], weights[2])


def test_training_does_not_import_the_compiler():
    code = "import dyood, sys; dyood.train(dyood.load_dataset('demo'), settings={'epochs': 2, 'batch_size': 999})"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch._dynamo' not in sys.modules"], check=True)


def test_each_loss_term_is_logged(tmp_path):
    log = train(small_dataset(), "idida", settings={"epochs": 2}, out=tmp_path, progress=False).log
    assert list(log[1].terms) == ["task", "intervention", "environment"]
    assert log[1].loss == pytest.approx(sum(log[1].terms.values()))
    assert load_run(tmp_path).log == log


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize("method", TRAINED)
def test_replaying_a_cuda_graph_changes_nothing(method, task):
    replayed, eager = (weights(small_dataset(task), method, device="cuda", cuda_graph=on) for on in (True, False))
    torch.testing.assert_close(replayed, eager, atol=1e-3, rtol=1e-3)  # a replay's rate is a float32
