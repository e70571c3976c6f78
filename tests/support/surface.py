"""Lists what a user's program can name, one line for each thing. As a program, it prints the list."""

import dataclasses
import enum
import importlib
import inspect

import cldnn
from cldnn.cli import main
from cldnn.kernel_selector.selector import CANDIDATES

MODULES = "cldnn", "cldnn.primitives", "cldnn.extension"
DOCUMENTED = {
    "Candidate": ("validate", "configs", "variations", "estimate", "plan"),
    "DeviceDescription": (
        *("name", "vendor", "is_cpu", "compute_units", "clock_hz"),
        *("vector_width", "max_work_group", "local_memory"),
    ),
    "Primitive": ("infer", "compute", "require", "input_fields"),
    "Site": ("output", "stores"),
    "Plan": (),
    **dict.fromkeys(("Map", "Reduction", "Window", "Contraction"), ("kept", "folded", "folds", "stores")),
}
"""Of these classes, an extension uses only some members. So too of each primitive: only its fields."""
MADE_BY_THE_ENGINE = "DeviceDescription", "Site", "Plan"


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = position if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else "keyword"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        named = parameter.name if parameter.kind in (1, 3) else parameter.kind.description
        # An argument may gain a default, but not lose or change one.
        yield from dict.fromkeys((f"{name}({place}: {named})", f"{name}({place}: {named}{default})"))


def members(name, kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    is_primitive = name.startswith("cldnn.primitives")
    shown = DOCUMENTED.get(kind.__name__, fields if is_primitive else None)
    for member in sorted({*dir(kind), *fields}):
        if not member.startswith("_") and (shown is None or member in shown):
            yield f"{name}.{member}"
            if inspect.isfunction(method := getattr(kind, member, None)):
                yield from arguments(f"{name}.{member}", method)


def lines_of(name, thing):
    yield name
    if isinstance(thing, enum.EnumType):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in thing)
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        if thing.__name__ not in MADE_BY_THE_ENGINE:
            yield from arguments(name, thing)
        yield from members(name, thing)
    elif inspect.isfunction(thing):
        yield from arguments(name, thing)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from lines_of(f"{module.__name__}.{name}", getattr(module, name))
    backend = importlib.import_module("cldnn.onnx.backend")
    for name in ("prepare", "run_model", "run_node", "supports_device"):
        yield from lines_of(f"cldnn.onnx.backend.{name}", getattr(backend, name))
    for name, command in main.commands.items():
        yield from (f"$ cldnn {name} {flag}" for parameter in command.params for flag in parameter.opts)
    yield from (f"kernel {candidate.name}" for candidate in CANDIDATES)
    topology = cldnn.Topology(
        cldnn.primitives.InputLayout("x", cldnn.Layout("f32", "bfyx", (1,))),
        cldnn.primitives.Activation("y", "x", "relu"),
    )
    node = cldnn.compile(topology, "reference").program.nodes["y"]
    yield from (f"Program.nodes[].{member}" for member in dir(node) if not member.startswith("_"))


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
