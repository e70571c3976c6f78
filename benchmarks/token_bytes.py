"""How much memory a language model must read for one token."""

from pathlib import Path

from cldnn.llm.files import open_model
from cldnn.llm.parameters import Parameters
from cldnn.llm.tensor_checks import EMBEDDING, HEAD


def bytes_per_token(path: Path, weights: str | None = None) -> int:
    """Of the weights alone. An embedding counts only if it is also the head."""
    parameters = Parameters(open_model(path).weights, weights)
    return parameters.nbytes - (parameters.source(EMBEDDING).matrix.nbytes if HEAD in parameters else 0)
