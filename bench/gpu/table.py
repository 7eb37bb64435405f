"""The stages' figures as Markdown, in the form that docs/performance.md quotes."""

from bench.probes import Figures
from bench.script import METHODS

NOT_RUN = "not run"
COLUMNS = {  # by heading: the row and the contender
    "Authors, as shipped": ("recipe", "authors"),
    "Our paper recipe": ("recipe", "ours"),
    "Authors, in bf16": ("fast", "authors"),
    "`fast.yaml`, uncompiled": ("fast", "uncompiled"),
    "`fast.yaml`": ("fast", "ours"),
}


def table(results: Figures) -> str:
    """`results`: by stage."""
    machines = {f"{stage['hardware']}, torch {stage['torch']}" for stage in results.values()}
    parts = [f"Measured on {'; '.join(sorted(machines))}.", _steps(results)]
    if "train" in results:
        parts.append(_training(results["train"]["methods"]))
    if "loaders" in results:
        parts.append(_loaders(results["loaders"]["methods"]))
    parts.append(_stages(results))
    return "\n\n".join(parts) + "\n"


def _markdown(headings: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    lines.insert(1, "|---" * len(headings) + "|")
    return "\n".join(lines)


def _steps(results: Figures) -> str:
    rows = []
    for method in METHODS:
        cells = [method]
        for row, contender in COLUMNS.values():
            stage = results.get(f"{method}-{row}", {})
            cells.append(_step(stage.get("rows", {}).get(row, {}).get(contender)))
        rows.append(cells)
    return _markdown(["ms per sample (batch, peak GiB)", *COLUMNS], rows)


def _step(side: Figures | None) -> str:
    if side is None:
        return NOT_RUN
    if "error" in side:
        return "out of memory" if side["out_of_memory"] else "failed"
    return f"{side['ms_per_sample']:.1f} ({side['batch_size']}, {side['peak_mib'] / 1024:.0f})"


def _training(by_method: Figures) -> str:
    rows = []
    for method, run in by_method.items():
        if "tuned" not in run:
            rows.append([method, "failed", "", ""])
            continue
        curves = ["{first:.4g} to {last:.4g}".format(**run[name]) for name in ("float32", "tuned")]
        rows.append([method, run["data"], *curves])
    return _markdown(["Loss", "Data", "Float32, uncompiled", "bf16, compiled"], rows)


def _loaders(by_method: Figures) -> str:
    rows = []
    for method, report in by_method.items():
        rates = report.get("loader_samples_per_second", {})
        cells = [method]
        for side in ("authors", "ours", "fast"):
            cells.append(f"{rates[side]['median']:.1f}" if side in rates else NOT_RUN)
        rows.append(cells)
    return _markdown(
        ["Samples/s of one loader worker", "Authors", "Paper recipe", "`fast.yaml`"], rows
    )


def _stages(results: Figures) -> str:
    rows = []
    for name, stage in results.items():
        verdict = "passed" if stage["passed"] else "FAILED"
        if "tests" in stage:
            verdict += f" ({stage['tests']} tests, {stage['skipped']} skipped)"
        rows.append([name, verdict, f"{stage['minutes']:.1f}"])
    return _markdown(["Stage", "Result", "Minutes"], rows)
