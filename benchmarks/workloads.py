"""Models whose inputs change in size, each with the requests that a user would make of it."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download

from models import random_model

Arrays: TypeAlias = dict[str, np.ndarray]
Run: TypeAlias = Callable[[Arrays], Arrays]

NEW_SHAPES = 100
BOXES = 2000


class Workload(NamedTuple):
    models: Callable[[Path], list[Path]]
    """Downloads its files, or writes one to the path."""
    requests: Callable[..., Iterator[np.ndarray]]
    """Takes a `Run` for each file, and yields the values to check after each request."""
    warm_ups: int = 3
    """Requests that are not timed."""
    per_turn: int = 10
    tolerance: float = 1e-4


def first(outputs: Arrays) -> np.ndarray:
    return next(iter(outputs.values()))


def stream_of(warm_ups: list[tuple[int, ...]], *ranges: range) -> list[tuple[int, ...]]:
    """The sizes for warming up, and then others, none of them twice."""
    others = [sizes for sizes in product(*ranges) if sizes not in warm_ups]
    return [*warm_ups, *(others[at] for at in np.random.default_rng(0).permutation(len(others))[:NEW_SHAPES])]


def minilm(_: Path) -> list[Path]:
    return [Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))]


def tokens(batch: int, length: int) -> Arrays:
    random = np.random.default_rng([batch, length])
    mask = np.arange(length) < random.integers((length + 1) // 2, length + 1, (batch, 1))
    return {"input_ids": random.integers(1000, 30000, mask.shape), "attention_mask": mask.astype(np.int64)}


def sentences(run: Run) -> Iterator[np.ndarray]:
    for sizes in stream_of([(2, 16), (8, 256), (1, 5)], range(1, 9), range(1, 257)):
        yield first(run(tokens(*sizes) | {"token_type_ids": np.zeros(sizes, np.int64)}))


def resnet(path: Path) -> list[Path]:
    x, sizes = torch.from_numpy(images(2, 224, 224)["x"]), [{0: "batch", 2: "height", 3: "width"}]
    model = random_model("resnet50")
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamic_shapes=sizes, verbose=False)
    return [path]


def images(batch: int, height: int, width: int) -> Arrays:
    shape = batch, 3, height, width
    return {"x": np.random.default_rng(shape).standard_normal(shape, np.float32)}


def photographs(run: Run) -> Iterator[np.ndarray]:
    for sizes in stream_of([(224, 224), (400, 400), (100, 150)], range(100, 401), range(100, 401)):
        yield first(run(images(1, *sizes)))


class _WithPast(torch.nn.Module):
    """A language model that takes and gives its cache as tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        from transformers import DynamicCache

        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, mask, positions, cache).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


SMOLLM_CACHES = [f"{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]


def _decoder_inputs(ids: np.ndarray, caches: list[np.ndarray]) -> Arrays:
    past, new = caches[0].shape[2], ids.shape[1]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((len(ids), past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (len(ids), 1)),
        **{f"past_key_values.{name}": cache for name, cache in zip(SMOLLM_CACHES, caches, strict=True)},
    }


def smollm(path: Path) -> list[Path]:
    """With the inputs and outputs that `optimum-cli export onnx` gives it."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    inputs = _decoder_inputs(np.ones((2, 4), np.int64), [np.zeros((2, 3, 5, 64), np.float32)] * 60)
    ids, mask, positions, *past = (torch.tensor(array) for array in inputs.values())
    new, total, cached = ({0: "batch", axis: name} for axis, name in ((1, "new"), (1, "total"), (2, "past")))
    torch.onnx.export(
        _WithPast(model).eval(),
        (ids, mask, positions, past),
        path,
        input_names=list(inputs),
        output_names=["logits", *(f"present.{name}" for name in SMOLLM_CACHES)],
        dynamic_shapes=(new, total, new, [cached] * len(past)),
        verbose=False,
    )
    return [path]


def text(run: Run) -> Iterator[np.ndarray]:
    """A prompt, and then 200 tokens, each the likeliest."""
    ids, caches = np.array([[6403, 1980, 253, 655, 28]]), [np.zeros((1, 3, 0, 64), np.float32)] * 60
    for _ in range(201):
        outputs = run(_decoder_inputs(ids, caches))
        ids, caches = outputs["logits"][:, -1:].argmax(-1), [outputs[f"present.{x}"] for x in SMOLLM_CACHES]
        yield outputs["logits"]


def whisper(_: Path) -> list[Path]:
    files = "encoder_model", "decoder_model_merged"
    return [Path(hf_hub_download("Xenova/whisper-tiny", f"onnx/{name}.onnx")) for name in files]


def transcript(encode: Run, decode: Run, features: np.ndarray, length: int) -> np.ndarray:
    """The logits of each of `length` tokens."""
    heard, ids = first(encode({"input_features": features})), np.array([[50258, 50259, 50359, 50363]])
    names = [*map(".".join, product("0123", ("decoder", "encoder"), ("key", "value")))]
    caches, logits = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32)), []
    for step in range(length):
        inputs = {"input_ids": ids, "encoder_hidden_states": heard, "use_cache_branch": np.array([step > 0])}
        outputs = decode(inputs | {f"past_key_values.{name}": cache for name, cache in caches.items()})
        # The keys and values of the sound are given only by the first step.
        caches |= {name: outputs[f"present.{name}"] for name in names if "decoder" in name or not step}
        logits.append(outputs["logits"][0, -1])
        ids = np.array([[logits[-1].argmax()]])
    return np.stack(logits)


def transcripts(encode: Run, decode: Run) -> Iterator[np.ndarray]:
    """Of noise, which costs what speech does. Half a minute of speech has about 80 tokens."""
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    for _ in range(4):
        yield transcript(encode, decode, features, 80)


def detector_tail(path: Path) -> list[Path]:
    model = """<ir_version: 10, opset_import: ["" : 21]>
    tail (float[n, 4] boxes, float[n] scores) => (float[?, 4] y)
    <float least = {0.5}, float[1] overlap = {0.5}, int64[1] most = {100}, int64[1] first = {0},
     int64[2] both = {0, 1}, int64 last = {2}> {
        passes = Greater(scores, least)
        found = NonZero(passes)
        places = Squeeze(found, first)
        good_boxes = Gather(boxes, places)
        good_scores = Gather(scores, places)
        batch_of_boxes = Unsqueeze(good_boxes, first)
        batch_of_scores = Unsqueeze(good_scores, both)
        chosen = NonMaxSuppression(batch_of_boxes, batch_of_scores, most, overlap)
        kept = Gather<axis = 1>(chosen, last)
        y = Gather(good_boxes, kept)
    }"""
    onnx.save(onnx.parser.parse_model(model), path)
    return [path]


def detections(run: Run) -> Iterator[np.ndarray]:
    for (passing,) in stream_of([(300,), (BOXES,), (40,)], range(BOXES + 1)):
        random = np.random.default_rng(passing)
        corners, sides = random.random((2, BOXES, 2), np.float32)
        boxes = np.hstack([corners * 300, corners * 300 + 40 + sides * 60])
        scores = random.uniform(0.01, 0.49, BOXES) + 0.5 * (random.permutation(BOXES) < passing)
        yield first(run({"boxes": boxes, "scores": scores.astype(np.float32)}))


WORKLOADS = {
    "minilm": Workload(minilm, sentences),
    "resnet50": Workload(resnet, photographs),
    "smollm2": Workload(smollm, text, warm_ups=10),
    "whisper": Workload(whisper, transcripts, warm_ups=1, per_turn=1),
    "detector": Workload(detector_tail, detections),
}
