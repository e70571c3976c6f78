"""Fits the cost model's weights to tuning files, and rewrites them in `kernel_selector/cost/weights.json`.

A file knows problems only by their digests, so the workloads that were tuned have to be named again.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import csr_array

import cldnn
import harness
from cldnn.compiler import pipeline
from cldnn.compiler.graph import Graph
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.records import Section, problem_key
from cldnn.kernel_selector.scopes import TRAITS, covers, scope_of
from cldnn.storage.tuning_file import TuningFile
from cldnn.training.graphs import Recipe, step_graph

WEIGHTS = Path(__file__).resolve().parents[1] / "kernel_selector/cost/weights.json"
LEVEL = 0.3
"""How much a problem's overall time counts, beside the order of its variants."""
PRIOR = 0.2
"""The pull of each weight towards 1, which keeps terms that were hardly measured sensible."""
LARGEST_WEIGHT = 4


@dataclass(frozen=True)
class Measurement:
    problem: int
    launch_costs: list[LaunchCost]
    seconds: float


def workload(text: str) -> tuple[Graph, cldnn.BuildOptions]:
    from models import random_model, topology_of
    from named_models import FOLDER, exported, work_named
    from training import SGD

    name, batch, precision, *training = text.split(":")
    options = cldnn.BuildOptions(precision=precision)
    if training:
        recipe = Recipe(cldnn.CrossEntropy("logits"), cldnn.SGD(**SGD), None, precision == "f16")
        return step_graph(list(topology_of(random_model(name), int(batch), True)), recipe), options
    work = work_named(name, int(batch))
    instance = cldnn.from_onnx(exported(name, work.model(), work.inputs(), FOLDER))._instance()
    return pipeline.checked_graph(instance.primitives, replace(options, outputs=instance.outputs)), options


def problems_of(
    workloads: Iterable[tuple[Graph, cldnn.BuildOptions]], device: DeviceDescription
) -> list[Problem]:
    schedules = (pipeline.compile_graph(graph, options, device) for graph, options in workloads)
    return list(dict.fromkeys(variant.problem for schedule in schedules for _, variant in schedule.variants))


def measurements(
    problems: list[Problem], sections: list[Section], device: DeviceDescription
) -> Iterator[Measurement]:
    for number, problem in enumerate(problems):
        for record in filter(None, (section.records.get(problem_key(problem)) for section in sections)):
            for variant in selector.variants(problem, device):
                if (trial := record.trials.get(str(variant))) and trial.seconds:
                    launch_costs = variant.candidate.launch_costs(problem, variant.config, device)
                    yield Measurement(number, list(launch_costs), trial.seconds)


def fit(measured: list[Measurement]) -> dict[str, dict[str, float]]:
    """Least squares on logarithms. `LaunchCost.seconds` is written out in matrices, to be quick."""
    names: dict[tuple[str, str], int] = {}
    launches = [(number, cost) for number, found in enumerate(measured) for cost in found.launch_costs]
    slots = 1 + max(len(cost.overlapping) for _, cost in launches)
    entries = [
        (amount, row * slots + slot, names.setdefault((cost.kernel, name), len(names)))
        for row, (_, cost) in enumerate(launches)
        for slot, terms in enumerate((cost.serial, *cost.overlapping))
        for name, amount in terms.items()
        if amount
    ]
    amounts, *places = zip(*entries, strict=True)
    matrix = csr_array((amounts, places), (len(launches) * slots, len(names)))
    owners, problems = [number for number, _ in launches], np.array([found.problem for found in measured])
    seconds, counts = np.array([found.seconds for found in measured]), np.maximum(np.bincount(problems), 1)

    def estimates(logarithms: np.ndarray) -> np.ndarray:
        loads = (matrix @ np.exp(logarithms)).reshape(-1, slots)
        return np.bincount(owners, loads[:, 0] + np.linalg.norm(loads[:, 1:], axis=1))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        errors = np.log(estimates(logarithms) / seconds)
        levels = (np.bincount(problems, errors) / counts)[problems]
        return np.concatenate([errors - (1 - LEVEL) * levels, PRIOR * logarithms])

    bounds = -np.log(LARGEST_WEIGHT), np.log(LARGEST_WEIGHT)
    fitted = least_squares(residuals, np.zeros(len(names)), bounds=bounds, loss="soft_l1", f_scale=0.15).x
    for label, logarithms in (("unweighted", 0 * fitted), ("fitted", fitted)):
        own = (np.flatnonzero(problems == number) for number in np.unique(problems))
        guessed = estimates(logarithms)
        losses = [seconds[rows[guessed[rows].argmin()]] / seconds[rows].min() - 1 for rows in own]
        harness.console.print(
            f"{label}: estimates are off by {np.median(np.abs(guessed / seconds - 1)):.0%} in the median; "
            f"first choices lose {np.mean(losses):.1%} on average, over {len(losses)} problems"
        )
    weights: dict[str, dict[str, float]] = {}
    for (kernel, name), column in sorted(names.items()):
        weights.setdefault(kernel, {})[name] = float(f"{np.exp(fitted[column]):.3g}")
    return weights


def save(scope: dict[str, str], weights: dict[str, dict[str, float]]) -> None:
    others = [section for section in json.loads(WEIGHTS.read_bytes()) if section["for"] != scope]
    WEIGHTS.write_text(json.dumps([*others, {"for": scope, "weights": weights}], indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", type=Path, nargs="+", help="tuning files")
    add("--workload", nargs="+", required=True, metavar="MODEL:BATCH:PRECISION[:train]")
    add("--devices", type=Path, required=True, help="what `cldnn devices --json` printed; the first is used")
    add("--scope", choices=TRAITS, default="family", help="the trait of the devices that the weights are for")
    arguments = parser.parse_args()
    device = msgspec.convert(json.loads(arguments.devices.read_bytes())["devices"][0], DeviceDescription)
    sections = [s for file in arguments.files for s in TuningFile(file).read() if covers(s.scope, device)]
    measured = list(measurements(problems_of(map(workload, arguments.workload), device), sections, device))
    if not measured:
        parser.error("the files hold no measurement of these workloads on this device")
    save({arguments.scope: scope_of(device)[arguments.scope]}, fit(measured))


if __name__ == "__main__":
    main()
