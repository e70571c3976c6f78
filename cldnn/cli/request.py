"""The model that a command is asked about, with its inputs and build options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cldnn.cli.output import showing_builds
from cldnn.engine import Engine
from cldnn.network import Network, compile
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error, node_error
from cldnn.runtime.input_checks import made_up
from cldnn.topology import Topology, from_onnx


@dataclass(frozen=True)
class Request:
    model: Path
    inputs: dict[str, Array]
    shapes: dict[str, list[int]]
    device: str | None
    precision: str
    doubles: str
    tuning: Path | None = None
    dump_dir: Path | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"precision": self.precision, "tuning": self.tuning, "dump_dir": self.dump_dir}

    def complete_inputs(self, topology: Topology) -> dict[str, Array]:
        """Those that were not given are made up."""
        inputs = dict(self.inputs)
        for name, declared in topology._template().inputs.items():
            if name not in inputs:
                if declared.fixed_shape is None:
                    raise node_error(
                        name, f"its shape {declared.shape} is open; settle it with --shape or --input"
                    )
                inputs[name] = made_up(declared.dtype, declared.fixed_shape)
        return inputs

    def started(self, engine: Engine, profiling: bool = False) -> tuple[Network, dict[str, Array]]:
        """The network after its first run, and the inputs of that."""
        with showing_builds():
            topology = from_onnx(self.model, self.shapes, doubles=self.doubles)
            inputs = self.complete_inputs(topology)
            network = compile(topology, engine, profiling=profiling, **self.options)
            network.run(inputs)
        return network, inputs

    def refuse_to_overwrite(self, *outputs: Path | None) -> None:
        for output in filter(None, outputs):
            for kind, kept in (("model", self.model), ("tuning file", self.tuning)):
                if kept and output.exists() and kept.exists() and output.samefile(kept):
                    raise Error(f"{str(output)!r} is the {kind} itself; choose another output")
