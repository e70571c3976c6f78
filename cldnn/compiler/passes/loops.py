"""Opens loops into the graph, finds the nodes that each repeats, and puts those side by side."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.dead_nodes import remove_dead_nodes
from cldnn.kernel_selector.ir.opaque import EndOfStep
from cldnn.primitives import Reorder
from cldnn.primitives.composites.loops import STEP, Loop, LoopResult
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.loop_parts import Advance, Carried, Final, LoopPart, Nest, Repetition
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Read, number


def open_loops(graph: Graph) -> Graph:
    """Each round opens the outermost ones."""
    while results := [node.primitive for node in graph if isinstance(node.primitive, LoopResult)]:
        wanted = defaultdict[tuple[Loop, tuple[NodeId, ...]], set[int]](set)
        for result in results:
            wanted[result.loop, result.inputs].add(result.position)
        graph = remove_dead_nodes(graph.rewritten(partial(_as_final, wanted, {})))
    return graph


def nests_of(graph: Graph) -> dict[NodeId, Nest]:
    """The loops that each node runs in. What is the same in every step runs once, outside."""
    nests, varies_in = dict.fromkeys(graph.nodes, Nest()), dict[NodeId, Nest]()
    for node in graph:
        if isinstance(part := node.primitive, LoopPart):
            nests[node.id] = part.nest if isinstance(part, Advance) else part.nest[:-1]
            varies_in[node.id] = part.nest[:-1] if isinstance(part, Final) else part.nest
        elif varies_in:
            around = (varies_in.get(id, ()) for id in node.inputs)
            nests[node.id] = varies_in[node.id] = max(around, key=len, default=())
    return nests


def order_loops(graph: Graph) -> Graph:
    """Moves each body down to its `Advance`. Updates go last, as a body may read the old values."""
    if not any(isinstance(node.primitive, Advance) for node in graph):
        return graph
    graph = remove_dead_nodes(graph)
    nests, position = nests_of(graph), {id: at for at, id in enumerate(graph.nodes)}
    ends = {nests[node.id][-1]: position[node.id] for node in graph if isinstance(node.primitive, Advance)}

    def place(node: Node) -> tuple[int, ...]:
        return bool(node.updated), *(ends[loop] for loop in nests[node.id]), position[node.id]

    return graph.with_nodes(sorted(graph, key=place))


def carried_on(graph: Graph) -> set[NodeId]:
    """The tensors that loops copy at the end of a step."""
    return {id for node in graph if isinstance(node.primitive, Advance) for id in node.primitive.sources}


def _as_final(
    wanted: Mapping[tuple[Loop, tuple[NodeId, ...]], Collection[int]],
    opened: dict[object, tuple[Nest, dict[int, NodeId], NodeId]],
    node: Node,
    g: Builder,
) -> Node:
    if not isinstance(result := node.primitive, LoopResult):
        return node
    if (key := (result.loop, result.inputs)) not in opened:
        opened[key] = _opened(g, result, wanted[key])
    nest, carried, advance = opened[key]
    return Node.of(Final(node.id, nest, carried[result.position], advance), node.layout)


def _opened(
    g: Builder, result: LoopResult, wanted: Collection[int]
) -> tuple[Nest, dict[int, NodeId], NodeId]:
    """Adds the loop. Returns its nest, the tensor that holds each wanted result, and its `Advance`."""
    loop, count = result.loop, len(result.loop.new_states)
    nest = (*result.within, Repetition(result.id, loop.steps))

    def carried(layout: Layout, initial: NodeId | None = None) -> NodeId:
        return g.add(Carried, nest, *(((initial,), Read(initial)) if initial else ((), number(0))), layout)

    step, states = carried(STEP), [*map(carried, loop.layouts[:count], result.inputs)]
    new_states, items = loop.inlined(g, step, [*states, *result.inputs[count:]], nest)
    targets = dict(enumerate(states))
    copies = [(state, new, 0) for state, new in zip(states, new_states, strict=True) if new != state]
    for position, (item, stack) in enumerate(zip(items, loop.stacks, strict=True), count):
        if position in wanted:
            targets[position] = carried(loop.layouts[position])
            copies.append((targets[position], item, -1 if stack.reverse else 1))
    # These are views, unless a later pass changes a format.
    plain = {
        id: g.add(Reorder, id, Format.bfyx, g[id].dtype) for id in dict.fromkeys(x for _, x, _ in copies)
    }
    groups = EndOfStep.groups([g[id].size for id in plain], EndOfStep.least_chunk)
    counters = carried(Layout(DType.i32, Format.bfyx, (groups,)))
    pairs = tuple(id for target, source, _ in copies for id in (target, plain[source]))
    return nest, targets, g.add(Advance, nest, step, counters, pairs, tuple(way for *_, way in copies))
