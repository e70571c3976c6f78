"""The root of every error that the engine raises on purpose."""


class Error(Exception):
    """Names what is at fault, the cause and the fix."""


def node_error(node: str, problem: str) -> Error:
    return Error(f"node {node!r}: {problem}")
