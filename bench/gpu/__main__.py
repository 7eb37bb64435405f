"""python -m bench.gpu [STAGE ...] [--out DIR] [--references DIR] [--data DIR]"""

import argparse
import fcntl
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

import common
from bench.gpu.table import table
from bench.gpu.training import train_all
from bench.probes import Figures
from bench.recipes import RECIPE_ROWS
from bench.script import METHODS, ROOT
from common.files import atomic_write

PYTEST_ARGUMENTS = {
    "tests": ["-m", "gpu and not slow"],
    "compile": ["-m", "gpu", "tests/test_compile.py"],
}
BENCH_STAGES = [f"{method}-{row}" for method in METHODS for row in RECIPE_ROWS]
STAGES = ["tests", "compile", "train", *BENCH_STAGES, "loaders"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.gpu", description="See docs/development.md.")
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(STAGES)}; default: all")
    parser.add_argument("--out", type=Path, default=Path("out/gpu"), help="for the results")
    parser.add_argument("--references", type=Path, help="holds the authors' checkouts, by method")
    parser.add_argument("--data", type=Path, help="public data to train on; default: built-in")
    parser.add_argument("--jobs", type=int, default=6, help="tests that run at once")
    arguments = parser.parse_args()
    for stage in arguments.stages:
        if stage not in STAGES:
            parser.error(f"there is no stage {stage}; there are {', '.join(STAGES)}")
    return arguments


def run_tests(selection: list[str], jobs: int, folder: Path) -> Figures:
    report = folder / "tests.xml"
    command = [sys.executable, "-m", "pytest", *selection, f"--numprocesses={jobs}"]
    status = subprocess.run([*command, f"--junitxml={report}"], cwd=ROOT).returncode
    if not report.exists():
        return {"passed": False}
    totals = ElementTree.parse(report).getroot()[0].attrib
    counts = {name: int(totals[name]) for name in ("tests", "failures", "errors", "skipped")}
    return {"passed": status == 0, **counts}


def run_benchmark(method: str, row: str, references: Path | None, folder: Path) -> Figures:
    report = folder / f"{method}.json"
    command = [sys.executable, "-m", "bench", method, "--rows", row, "--rounds", "3"]
    command += ["--json", str(report)]
    if references:
        command += ["--reference", str(references.resolve() / method)]
    status = subprocess.run(command, cwd=ROOT).returncode
    figures = json.loads(report.read_text()) if report.exists() else {}
    return {"passed": status == 0, **figures}


def run_stage(stage: str, arguments: argparse.Namespace, folder: Path) -> Figures:
    if stage in PYTEST_ARGUMENTS:
        return run_tests(PYTEST_ARGUMENTS[stage], arguments.jobs, folder)
    if stage in BENCH_STAGES:
        method, row = stage.split("-")
        return run_benchmark(method, row, arguments.references, folder)
    if stage == "train":
        by_method = train_all(arguments.data, folder, torch.device("cuda"))
    else:
        by_method = {
            method: run_benchmark(method, "loader", arguments.references, folder)
            for method in METHODS
        }
    passed = all(figures["passed"] for figures in by_method.values())
    return {"passed": passed, "methods": by_method}


def record(stage: str, figures: Figures, out: Path) -> None:
    """Add to what other stages have left, also if they are running now."""
    out.mkdir(parents=True, exist_ok=True)
    path = out / "results.json"
    with (out / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        results = json.loads(path.read_text()) if path.exists() else {}
        results[stage] = figures
        with atomic_write(path) as file:
            file.write(json.dumps(results, indent=1).encode() + b"\n")
        with atomic_write(out / "table.md") as file:
            file.write(table(results).encode())


def main() -> None:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        raise common.UserError("torch finds no GPU")
    machine = {"hardware": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
    failed = []
    for stage in arguments.stages or STAGES:
        print(f"Stage {stage}", flush=True)
        begun = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            figures = run_stage(stage, arguments, Path(folder))
        minutes = (time.perf_counter() - begun) / 60
        record(stage, {**figures, **machine, "minutes": minutes}, arguments.out)
        if not figures["passed"]:
            failed.append(stage)
    print(f"Wrote results.json and table.md in {arguments.out}")
    if failed:
        raise common.UserError(f"these stages failed: {', '.join(failed)}")


if __name__ == "__main__":
    with common.clean_errors():
        main()
