"""What a build makes of a tuning file. The files are written by hand, so nothing is timed."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.dump import Dump
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.records import Record, Section, Trial, Tuning, problem_key
from cldnn.kernel_selector.scopes import narrowest_first, scope_of
from cldnn.primitives.core.shape_env import ShapeEnv
from cldnn.storage.tuning_file import TuningFile
from support import ROOT, assert_close, schedule_of, topology_of
from support.devices import H100, NVIDIA
from support.named_sizes import symbolic_at_once

X = np.linspace(-3, 3, 1000, dtype=np.float32)[None]
SOFTMAX = topology_of([p.Softmax("y", "x")], {"x": X})
SAMPLE = ROOT / "tests/data" / "tuning-v1.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "[bold] 卷积.json"


def records_for(engine, wanted, **changes):
    """They make the first variant whose name holds `wanted` the winner."""
    [(_, ranked)] = schedule_of(cldnn.compile(SOFTMAX, engine).program).variants
    variant = next(v for v in selector.variants(ranked.problem, ranked.device) if wanted in str(v))
    trial = msgspec.structs.replace(Trial(variant.code, 1e-6), **changes)
    return {problem_key(ranked.problem): Record(str(variant), {str(variant): trial})}


def built(engine, path):
    """The kernel, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        network = cldnn.compile(SOFTMAX, engine, tuning=path)
    assert_close(network.run({"x": X})["y"], np.exp(X) / np.exp(X).sum())
    return network.program.nodes["y"].kernel, [str(warning.message) for warning in caught]


@pytest.fixture
def scope(engine):
    return scope_of(engine._backend.description)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_winner_is_used_however_an_editor_saved_the_file(engine, scope, path, encoding):
    TuningFile(path).add(scope, records_for(engine, "reduction_general"))
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert built(engine, path) == ("reduction_general", [])


@pytest.mark.parametrize("trait", ["device", "driver"])
def test_entries_from_elsewhere_are_ignored_with_one_warning(engine, scope, path, trait):
    for name in ("other", "third"):
        TuningFile(path).add({**scope, trait: name}, records_for(engine, "reduction_general"))
    kernel, [warning] = built(engine, path)
    assert (kernel, "another device or driver" in warning, path.name in warning) == (
        "reduction_group",
        True,
        True,
    )
    TuningFile(path).add(scope, records_for(engine, "reduction_general"))
    assert built(engine, path) == ("reduction_general", [])


def test_an_entry_for_a_changed_kernel_is_ignored_with_one_warning(engine, scope, path):
    TuningFile(path).add(scope, records_for(engine, "reduction_general", code="older"))
    kernel, [warning] = built(engine, path)
    assert (kernel, "changed" in warning) == ("reduction_group", True)


@pytest.mark.parametrize("limit", [32, 1])
def test_an_entry_that_cannot_be_launched_falls_back(engine, scope, path, monkeypatch, limit):
    TuningFile(path).add(scope, records_for(engine, "size=256"))
    monkeypatch.setattr(
        engine._backend, "description", replace(engine._backend.description, max_work_group=limit)
    )
    _, [warning] = built(engine, path)
    assert "cannot launch" in warning


def test_entries_resolve_as_device_family_vendor_default(engine, scope, path):
    TuningFile(path).add({"vendor": scope["vendor"]}, records_for(engine, "reduction_general"))
    TuningFile(path).add({}, records_for(engine, "reduction_group"))
    assert built(engine, path) == ("reduction_general", [])
    scopes = [
        {},
        {"vendor": NVIDIA.vendor},
        {"device": "another"},
        scope_of(NVIDIA),
        {"family": NVIDIA.family},
    ]
    assert narrowest_first(zip(scopes, "abcde", strict=True), NVIDIA) == list("deba")


def test_the_shipped_weights_reach_their_devices_only():
    assert "tensor_warps" in cost_model.weights(NVIDIA)
    assert "tensor_warps" not in cost_model.weights(replace(NVIDIA, vendor="ARM"))


def test_a_format_for_the_whole_network(engine, scope, path):
    image = topology_of([p.Activation("y", "x", "relu")], {"x": X.reshape(2, 5, 10, 10)})
    options, device = cldnn.BuildOptions(), engine._backend.description
    graph = pipeline.simplified(pipeline.checked_graph(list(image), options), options, device, Dump(None))
    TuningFile(path).add(scope, {pipeline.key_of(graph): Record("yxfb", {"yxfb": Trial("", 1e-6)})})
    assert cldnn.compile(image, engine, tuning=path).program.nodes["y"].format == "yxfb"
    assert cldnn.compile(image, engine, tuning=path, format="bfyx").program.nodes["y"].format == "bfyx"


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[1, 2]", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"seconds": ', '"seconds": -', 1), "seconds"),
        (lambda text: text.replace('"trials"', '"trails"'), "trails"),
        (lambda text: text.replace('"winner": null', '"winner": "none of them"'), "none of them"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
    ],
)
def test_a_damaged_file_is_named_and_never_overwritten(engine, path, damage, phrase):
    path.write_text(text := damage(SAMPLE.read_text()))
    for use in (lambda: cldnn.compile(SOFTMAX, engine, tuning=path), lambda: cldnn.tune(SOFTMAX, path)):
        with pytest.raises(cldnn.Error, match=f"卷积.json.*{phrase}"):
            use()
    assert path.read_text() == text


def test_a_missing_file(engine, path):
    with pytest.raises(cldnn.Error, match=r"卷积\.json.*check the path"):
        cldnn.compile(SOFTMAX, engine, tuning=path)


def test_runs_at_once_lose_nothing(path):
    def one_run(number):
        for step in range(5):
            name = f"variant {number} {step}"
            record = Record(name, {name: Trial("code", 10 + number - step)})
            TuningFile(path).add({"device": "shared"}, {"common": record, f"own {number}": record})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(one_run, range(4)))
    [section] = TuningFile(path).read()
    assert {key: len(record.trials) for key, record in section.records.items()} == {
        "common": 20,
        **{f"own {number}": 5 for number in range(4)},
    }
    assert section.records["common"].winner == "variant 0 4"


def test_version_1_opens_whole_and_survives_additions(path):
    path.write_bytes(SAMPLE.read_bytes())
    TuningFile(path).add({"device": "new"}, {})
    renamed = SAMPLE.read_text().replace(" Tile(", " RegisterTile(")
    assert json.loads(path.read_text())["sections"][:-1] == json.loads(renamed)["sections"]
    assert any(record.winner for record in TuningFile(SAMPLE).read()[0].records.values())


def product_of(rows, depth=64):
    weights = np.linspace(-1, 1, 48 * depth, dtype=np.float32).reshape(48, depth)
    x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (rows, depth)))
    return cldnn.Topology(x, p.Data("w", weights), p.FullyConnected("y", "x", "w")), weights


@pytest.mark.parametrize(
    ("rows", "depth", "has_rival", "is_used"),
    [(40, 64, True, True), (2, 64, True, False), (40, 32, True, False), (40, 64, False, False)],
)
def test_named_sizes_take_the_winner_of_a_near_product(engine, scope, path, rows, depth, has_rival, is_used):
    if not engine._backend.description.is_cpu:
        pytest.skip("a GPU takes only winners that are tiles of its own kernel")
    [(_, ranked)] = schedule_of(cldnn.compile(product_of(rows, depth)[0], engine).program).variants
    offered = list(selector.variants(ranked.problem, ranked.device))
    winner = next(variant for variant in offered if variant.candidate.name == "contraction_general")
    trials = {str(variant): Trial(variant.code, 1e-6) for variant in [winner, ranked][: 1 + has_rival]}
    TuningFile(path).add(scope, {problem_key(ranked.problem): Record(str(winner), trials)})

    (topology, weights), x = product_of("rows"), X[0, : 7 * 64].reshape(7, 64)
    network = cldnn.compile(topology, engine, tuning=path)
    with symbolic_at_once():
        assert_close(network.run({"x": x})["y"], x.astype(float) @ weights.T)
    assert (network.program.nodes["y"].kernel == "contraction_general") == is_used
    assert ("tuned to" in network.program.explain()) == is_used


def test_among_a_gpus_tiles_a_winner_takes_only_its_own_rows():
    device = H100
    with (env := ShapeEnv({"rows": 2048}, {"rows": 2048})).active():
        rows, weights = env.symbols["rows"], np.broadcast_to(np.float16(1), (768, 768))
        x = p.InputLayout("x", cldnn.Layout("f16", "bfyx", (rows, 768)))
        options = cldnn.BuildOptions()
        graph = pipeline.checked_graph([x, p.Data("w", weights), p.FullyConnected("y", "x", "w")], options)
        [(_, ranked)] = pipeline.compile_graph(graph, options, device).variants
        configs = [alternative.config for alternative in ranked.alternatives]
        offered = selector.variants(ranked.problem, device)
        winner = next(v for v in offered if v.candidate == ranked.candidate and v.config not in configs)
        record = Record(str(winner), {str(winner): Trial("", 1e-6)})
        tuning = Tuning([Section({}, {"contraction 1x2048x768x768 0": record})], device)
        [(_, tuned)] = pipeline.compile_graph(graph, options, device, tuning).variants
    own = sum(alternative.start <= 2048 for alternative in ranked.alternatives) - 1
    assert len(configs) > 1
    assert [x.config for x in tuned.alternatives] == [*configs[:own], winner.config, *configs[own + 1 :]]
