"""What a reply took, for the command line's report."""

from dataclasses import dataclass


@dataclass
class Usage:
    prompt_tokens: int = 0
    reused_tokens: int = 0
    """Those of the prompt that came from the KV cache."""
    prompt_seconds: float = 0.0
    """Until the first token."""
    tokens: int = 0
    """With the stop token, if one came."""
    seconds: float = 0.0
    """From the first token to the last."""
    has_stopped: bool = False
