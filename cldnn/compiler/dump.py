"""Writes out what the compiler did: the graph after each pass as DOT, and the kernels' sources."""

import tempfile
from os import PathLike
from pathlib import Path

from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.storage.files import writing


class Dump:
    """Each compilation gets a new folder, so none overwrites another's files, or a user's."""

    def __init__(self, parent: str | PathLike[str] | None) -> None:
        self._folder: Path | None = None
        self._graphs = 0
        if parent is not None:
            with writing(Path(parent), "the dump"):
                Path(parent).mkdir(parents=True, exist_ok=True)
                number = len(list(Path(parent).glob("program-*"))) + 1
                self._folder = Path(tempfile.mkdtemp(prefix=f"program-{number:02}-", dir=parent))

    def graph(self, step: str, graph: Graph, notes: dict[str, str] | None = None) -> None:
        if self._folder is None:
            return
        import graphviz

        # Vertices are numbered, and ids appear only as escaped labels.
        dot, numbers = graphviz.Digraph(step, node_attr={"shape": "box"}), {}
        for number, node in enumerate(graph):
            numbers[node.id] = str(number)
            lines = [" + ".join(map(repr, node.members)), f"{node.primitive.kind}, {node.layout}"]
            lines += [notes[node.id]] if notes and node.id in notes else []
            label = r"\n".join(graphviz.escape(line).replace("&", "&amp;") for line in lines)
            dot.node(str(number), graphviz.nohtml(label))
            dot.edges((numbers[input], str(number)) for input in node.inputs)
        self._write(f"{self._graphs:02}-{step}.dot", dot.source)
        self._graphs += 1

    def schedule(self, schedule: Schedule) -> None:
        if self._folder is None:
            return
        files: dict[str, str] = {}
        notes = {id: str(choice.kernel or "a view") for id, choice in schedule.choices.items()}
        for step in schedule.steps:
            notes[step.node] += ", " + files.setdefault(
                step.launch.kernel.source, f"kernel-{len(files):03}.cl"
            )
        self.graph("choose_formats_and_kernels", schedule.graph, notes)
        for source, name in files.items():
            self._write(name, source)

    def _write(self, name: str, text: str) -> None:
        assert self._folder is not None
        with writing(self._folder / name, "the dump"):
            (self._folder / name).write_text(text, encoding="utf-8")
