"""`cldnn generate`, and what `cldnn chat` shares with it."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from cldnn.cli.options import device_option, precision_option
from cldnn.cli.output import print_text, showing_builds

if TYPE_CHECKING:
    from cldnn.llm import Model

_LOADING = "device", "weights", "context", "precision"
_OPTIONS = (
    click.argument("model"),
    click.option("--system", metavar="TEXT", help="A system message, which sets the assistant's task."),
    device_option,
    click.option("--weights", type=click.Choice(["q8", "q4"]), help="Quantise the weights on loading."),
    click.option("--context", type=int, help="The most tokens to hold. By default the model's, up to 8192."),
    precision_option,
    click.option(
        "--max-tokens", type=click.IntRange(min=0), default=512, show_default=True, help="Of a reply."
    ),
    click.option("--temperature", default=0.0, show_default=True, help="0 takes the likeliest token."),
    click.option("--top-k", default=0, show_default=True, help="Sample from this many tokens; 0 is all."),
    click.option(
        "--top-p", default=1.0, show_default=True, help="Sample from this share of the probability."
    ),
    click.option("--seed", type=int, help="Makes sampling repeatable."),
)


def language_model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@language_model_options
@click.argument("prompt")
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, with no chat template.")
def generate(model: str, prompt: str, system: str | None, raw: bool, **options: Any) -> None:
    """Prints a language model's reply to a prompt.

    MODEL is a Hugging Face id, a folder or a GGUF file.
    """
    if raw and system is not None:
        raise click.UsageError("--system needs the chat template; leave out --raw")
    loaded, sampling = load_model(model, options)
    if raw or (system is None and not loaded._text.has_template):
        pieces = loaded.complete(prompt, **sampling)
    else:
        pieces = loaded.chat([*opening(system), {"role": "user", "content": prompt}], **sampling)
    print_reply(loaded, pieces, [])


def load_model(source: str, options: dict[str, Any]) -> tuple["Model", dict[str, Any]]:
    """The model, and the options that are left for each reply."""
    from cldnn import llm
    from cldnn.llm.sampling import checked_sampling
    from cldnn.llm.sources import locate

    sampling = {name: value for name, value in options.items() if name not in _LOADING}
    checked_sampling(
        *(sampling[name] for name in ("temperature", "top_k", "top_p", "seed"))
    )  # Before the wait.
    path = locate(source)  # A download draws its own progress.
    with showing_builds("Loading the model"):
        return llm.load(path, **{name: options[name] for name in _LOADING}), sampling


def opening(system: str | None) -> list[dict[str, str]]:
    return [] if system is None else [{"role": "system", "content": system}]


def print_reply(model: "Model", pieces: Generator[str], printed: list[str]) -> None:
    """`printed` collects the pieces, so that the caller has them after Ctrl-C too."""
    ending = ""
    try:
        with closing(pieces):
            for piece in pieces:
                printed.append(piece)
                print_text(piece)
        ending = "" if model._usage.has_stopped else "; cut at --max-tokens"
    finally:
        print_text("\n")
        if (usage := model._usage).tokens:
            reused = f" ({usage.reused_tokens} from the cache)" if usage.reused_tokens else ""
            rate = f", {(usage.tokens - 1) / usage.seconds:.1f} tokens/s" if usage.tokens > 1 else ""
            prompt = f"prompt: {usage.prompt_tokens} tokens{reused} in {usage.prompt_seconds:.2f} s"
            click.secho(f"[{prompt}; reply: {usage.tokens} tokens{rate}{ending}]", err=True, dim=True)
