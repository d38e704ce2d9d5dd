from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from dyood.cli import options
from dyood.cli.options import flag, text


def train(
    load: Callable[[], Any],
    *,
    out: Annotated[Path, text("--out", "RUN", "The folder to save the run in.")] = Path("run"),
    method: options.Method = None,
    changes: options.Set = None,
    seed: options.Seed = 0,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    resume: Annotated[bool, flag("--resume", "Go on with an interrupted run.")] = False,
    overwrite: Annotated[bool, flag("--overwrite", "Replace the run in --out.")] = False,
    tensorboard: Annotated[Path | None, text("--tensorboard", "DIR", "Log each epoch for TensorBoard there.")] = None,
    plugins: options.Plugins = None,
) -> None:
    """Train a model, score it, and save the run (in ./run by default)."""
    settings = options.settings_from(changes, epochs=epochs, patience=patience, batch_size=batch_size)

    from dyood import training
    from dyood.methods.registry import DEFAULT_METHOD, get_method
    from dyood.training.devices import choose_device, torchrun_group, world

    options.run_plugins(plugins)
    method, chosen = method or DEFAULT_METHOD, choose_device(device)
    get_method(method)  # a misspelt name should not wait for a large table
    with torchrun_group(chosen):
        data, leads = load(), world()[0] == 0
        if leads:
            print(data.summary(), f"{'method':<11}{method}, seed {seed}, on {chosen}", sep="\n", flush=True)
        run = training.train(
            data,
            method,
            settings=settings,
            seed=seed,
            device=chosen,
            out=out,
            resume=resume,
            overwrite=overwrite,
            tensorboard=tensorboard,
        )
    if leads:
        print(*_results(run.metrics), *_reach(run), f"saved in {out}", sep="\n")


def _results(metrics: dict[str, Any]) -> Iterator[str]:
    from dyood.registry import TASKS

    negatives = f", against {metrics['negatives']} negatives" if "negatives" in metrics else ""
    yield f"kept epoch {metrics['best_epoch']} of {metrics['epochs']}{negatives}"
    for part in ("validation", "test", "shifted"):
        if scores := metrics.get(part):
            first, *rest = list(TASKS[metrics["task"]].describe(scores)) or ["nothing to score"]
            yield f"{part:<11}{first}"
            yield from (f"{'':<11}{line}" for line in rest)


def _reach(run: Any) -> Iterator[str]:
    from dyood.training.later import dataset_of, known_end, split_of

    split, end = split_of(run), known_end(run)
    names = dataset_of(run, split).snapshot_names
    rest = f"; dyood update trains on through {names[end - 1]}" * (end > split.train.stop)
    yield f"{'weights':<11}have learnt from the snapshots up to {names[split.train.stop - 1]}{rest}"
