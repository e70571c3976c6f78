"""Times GGUF files on the CPU beside llama.cpp, and measures their accuracy, memory and start-up.

The peer is `llama-cpp-python`, which pip compiles for this CPU. Prebuilt copies often lack its vector units.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import llama_cpp
import numpy as np
import torch
import transformers

import cldnn
import harness
from cldnn import llm
from cldnn.runtime.measurement import copying_speeds
from processes import run_script
from token_bytes import bytes_per_token

PROMPT, REPLY, CONTEXT = 128, 64, 512
MOST_DIVERGENCE = 0.01
CORES = len(os.sched_getaffinity(0))
STARTS = {
    "cldnn": """
from cldnn import Engine, llm
engine = Engine("cpu")
report()
model = llm.load(sys.argv[1], engine, context=int(sys.argv[2]))
next(model.complete("Once upon a time", 1))
report()
""",
    "llama.cpp": """
import llama_cpp
report()
model = llama_cpp.Llama(sys.argv[1], n_ctx=int(sys.argv[2]), n_threads=int(sys.argv[3]), verbose=False)
model("Once upon a time", max_tokens=1, temperature=0)
report()
""",
}

Generate = Callable[[list[int], int], Iterator[int]]


def peer_of(path: Path) -> Generate:
    model = llama_cpp.Llama(str(path), n_ctx=CONTEXT, n_threads=CORES, n_threads_batch=CORES, verbose=False)

    def generate(ids: list[int], count: int) -> Iterator[int]:
        """Without the library's Python sampler, which would slow it."""
        model.reset()
        for _ in range(count):
            model.eval(ids)
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(model.ctx), (model.n_vocab(),))
            ids = [int(logits.argmax())]
            yield ids[0]

    return generate


def timed(generate: Generate, ids: list[int]) -> tuple[float, float]:
    """The seconds of the prompt, and of each later token."""
    time.sleep(harness.PAUSE_SECONDS)
    list(generate(ids[::-1][:4], 2))  # It wakes the threads, and displaces the prompt from the KV cache.
    start = time.perf_counter()
    first, *later = [time.perf_counter() for _ in generate(ids, REPLY)]
    return first - start, (later[-1] - first) / len(later)


def divergence(path: Path, ids: list[int], logits: harness.Array) -> float:
    """From the same file, which transformers dequantises and runs in f32."""
    exact = transformers.AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, dtype="float32"
    )
    with torch.no_grad():
        p, q = exact(torch.tensor([ids])).logits[0].log_softmax(-1), torch.tensor(logits).log_softmax(-1)
    return float((p.exp() * (p - q)).sum(-1).mean())


def starts(path: Path, rounds: int) -> list[str]:
    """With warm caches."""
    with tempfile.TemporaryDirectory() as folder:
        turns = [
            [run_script(script, [path, CONTEXT, CORES], Path(folder, "caches")) for script in STARTS.values()]
            for _ in range(1 + rounds)
        ]
    ours, theirs = np.median([[seconds[-1] for seconds, _ in turn] for turn in turns[1:]], axis=0)
    (_, (empty, peak)), (_, (_, their_peak)) = turns[-1]
    megabytes = (f"{size / 1e6:.0f}" for size in (path.stat().st_size, empty, peak, their_peak))
    return [f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", *megabytes]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--rounds", type=harness.positive_integer, default=9, help="turns for each contender")
    parser.add_argument("--starts", action="store_true", help="also time new processes")
    return parser.parse_args()


def main() -> None:
    arguments, engine = parse_arguments(), cldnn.Engine("cpu")
    harness.print_hardware(engine)
    bandwidth, _ = copying_speeds(engine._backend, engine._backend.description)
    harness.console.print(
        f"Peer: llama-cpp-python {llama_cpp.__version__}; a copy moves {bandwidth / 1e9:.0f} GB/s"
    )
    columns = ["token", "peer", "ratio", "GB/s", f"{PROMPT} tokens", "peer", "ratio", "KL"]
    speeds = harness.new_table("Milliseconds", ["file"], columns)
    columns = ["seconds", "peer", "ratio", "file MB", "empty MB", "peak MB", "peer's"]
    processes, text = (
        harness.new_table("To the first token", ["file"], columns),
        Path(__file__).parents[1] / "LICENSE",
    )
    wrong = []
    for path in arguments.files:
        model, peer = llm.load(path, engine, context=CONTEXT), peer_of(path)
        ids = model.encode(" ".join(text.read_text().split()))[:CONTEXT]
        turns = [
            [timed(each, ids[:PROMPT]) for each in (model.generate, peer)] for _ in range(arguments.rounds)
        ]
        prompts, tokens = np.median(turns, axis=0).T
        token, prompt = ([f"{1e3 * a:.2f}", f"{1e3 * b:.2f}", f"{a / b:.2f}"] for a, b in (tokens, prompts))
        if (kl := divergence(path, ids, model.logits(ids))) > MOST_DIVERGENCE:
            wrong.append(path.name)
        speeds.add_row(
            path.name, *token, f"{bytes_per_token(path) / tokens[0] / 1e9:.0f}", *prompt, f"{kl:.4f}"
        )
        if arguments.starts:
            processes.add_row(path.name, *starts(path, arguments.rounds))
    harness.console.print(speeds, *[processes] * arguments.starts)
    if wrong:
        sys.exit(f"error: too far from the result in f32: {', '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
