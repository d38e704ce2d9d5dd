"""Run the benchmarks, print their ratios as a Markdown table, and draw them.

Usage: python benchmarks/run.py [OUT_DIR] [pytest arguments, such as -k attention]
"""

import json
import subprocess
import sys
import timeit
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

Results = dict[str, dict[str, dict[str, Any]]]
NOT_BASELINES = ("dyood", "reference operators")


def read_results(record: dict[str, Any]) -> Results:
    results: Results = defaultdict(dict)
    for entry in record["benchmarks"]:
        facts, stats = entry["extra_info"], entry["stats"]
        results[facts["case"]][facts["implementation"]] = facts | {
            "ms": 1e3 * stats["median"],
            "iqr": 1e3 * stats["iqr"],
        }
    return {case: runs for case, runs in results.items() if "dyood" in runs and set(runs) - set(NOT_BASELINES)}


def best_baseline(runs: dict[str, dict[str, Any]]) -> str:
    return min(set(runs) - set(NOT_BASELINES), key=lambda name: runs[name]["ms"])


def speed_up(runs: dict[str, dict[str, Any]]) -> float:
    return runs[best_baseline(runs)]["ms"] / runs["dyood"]["ms"]


def machine_limits(device: torch.device) -> tuple[float, float]:
    """Bytes per second of a large copy (read plus written), and flops per second of a large matrix product."""

    def seconds(work: Callable[[], torch.Tensor]) -> float:
        return min(timeit.repeat(lambda: (work(), torch.get_device_module(device).synchronize()), number=1, repeat=8))

    source, copy = torch.ones(2, 1 << 26, device=device)
    side = 2048 if device.type == "cpu" else 8192
    square = torch.randn(side, side, device=device)
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        square = square.to_mkldnn()  # torch's default BLAS reaches only half of some CPUs' peak
    product = seconds(lambda: torch.nn.functional.linear(square, square))
    return 2 * source.nbytes / seconds(lambda: copy.copy_(source)), 2 * side**3 / product


def table(results: Results, bandwidth: float, flops: float) -> str:
    names = list(dict.fromkeys(name for runs in results.values() for name in runs if name != "dyood"))
    header = ["case", "dyood", *names, "speed-up", "peak MB: dyood / least of the others", "floor"]
    lines = [header, ["---"] * len(header)]
    for case, runs in results.items():
        ours = runs["dyood"]
        floors = {"memory": 1e3 * ours.get("bytes", 0) / bandwidth, "arithmetic": 1e3 * ours.get("flops", 0) / flops}
        limit = max(floors, key=floors.__getitem__)
        least = min(run["peak_mb"] for name, run in runs.items() if name not in NOT_BASELINES)
        times = [
            f"{runs[name]['ms']:,.{2 if runs[name]['ms'] < 100 else 0}f}" if name in runs else "" for name in names
        ]
        lines.append(
            [
                case,
                f"{ours['ms']:.2f} ± {ours['iqr'] / 2:.2f}",
                *times,
                f"{speed_up(runs):.1f}x",
                f"{ours['peak_mb']:,.0f} / {least:,.0f}",
                f"{floors[limit]:.2f} ({limit})" if floors[limit] else "",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: Results, title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(results), [speed_up(runs) for runs in results.values()], color="#0072b2")
    axes.bar_label(bars, [f" {speed_up(runs):.1f}x {best_baseline(runs)}" for runs in results.values()], fontsize=9)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(title=title, xlabel="speed-up over the fastest baseline", xlim=(1, 4 * axes.get_xlim()[1]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(arguments: list[str]) -> int:
    out = Path(arguments.pop(0) if arguments and not arguments[0].startswith("-") else "local/benchmarks")
    out.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "pytest", str(Path(__file__).parent), f"--benchmark-json={out / 'raw.json'}"]
    status = subprocess.run([*command, "-q", "--benchmark-quiet", *arguments], check=False).returncode
    record = json.loads((out / "raw.json").read_text())
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    cpu = f"{record['machine_info']['cpu'].get('brand_raw', 'CPU')}, {torch.get_num_threads()} threads"
    title = f"{torch.cuda.get_device_name() if device.type == 'cuda' else cpu}, torch {torch.__version__}"
    results, (bandwidth, flops) = read_results(record), machine_limits(device)
    text = f"{title}; {bandwidth / 1e9:.0f} GB/s, {flops / 1e9:.0f} Gflop/s. Median ms.\n\n"
    text += table(results, bandwidth, flops) + "\n"
    (out / "results.md").write_text(text)
    chart(results, title, out / "speed.png")
    print(text, f"Wrote results.md and speed.png in {out}", sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
