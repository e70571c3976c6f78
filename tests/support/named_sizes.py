"""Executables with named sizes, without the fixed one that a network compiles first."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from cldnn.jit.case import Case
from cldnn.jit.generalising import History, Symbols
from cldnn.jit.shape_cache import Loaded
from cldnn.jit.specialiser import Specialiser
from cldnn.options import BuildOptions
from cldnn.runtime.opencl.queue import OpenclQueue
from cldnn.runtime.state import State


def shape_at(shape, sizes):
    return tuple(sizes.get(size, size) for size in shape)


def symbolic_at_once():
    """Inside, a network takes even its first shape for named sizes."""
    symbols_for = History.symbols_for

    def as_computed(history, case, origins, *others):
        return symbols_for(history, case, [x and x._replace(is_computed=True) for x in origins], *others)

    return patch.object(History, "symbols_for", as_computed)


@contextmanager
def counting_compiles():
    """Gives the list of the cases that are compiled inside."""
    compiled, cases = Specialiser.compiled, []

    def noted(specialiser, case, *others, **keywords):
        cases.append(case)
        return compiled(specialiser, case, *others, **keywords)

    with patch.object(Specialiser, "compiled", noted):
        yield cases


class SymbolicNetwork:
    """It is compiled once, for `sizes`, whatever a network would decide on this device."""

    def __init__(self, topology, engine, sizes, **options):
        template = topology._template()
        declared = {id: input.shape for id, input in template.inputs.items()}
        case = Case.of({id: shape_at(shape, sizes) for id, shape in declared.items()})
        names = tuple(size if size in sizes else None for shape in declared.values() for size in shape)
        typical = tuple((name, sizes[name]) for name in dict.fromkeys(filter(None, names)))
        specialiser = Specialiser(engine._backend, template, BuildOptions(**options))
        self.compiled, self._order = specialiser.compiled(case, Symbols(names, typical)), list(declared)
        self.state = State(engine._backend, False)
        self.loaded = Loaded(case, self.compiled, self.state)

    def takes(self, inputs):
        return self.compiled.domain.values_for(self._case(inputs).numbers) is not None

    def resize(self, inputs):
        case, domain = self._case(inputs), self.compiled.domain
        assert self.takes(inputs), f"{case.shapes} is outside {domain}"
        self.loaded.resize(case, domain.values_for(case.numbers))

    def run(self, inputs):
        self.resize(inputs)
        self.loaded.set_inputs(inputs)
        self.loaded.executor.execute()
        return {id: self.loaded.output(id) for id in self.compiled.outputs}

    def _case(self, inputs):
        return Case.of({id: inputs[id].shape for id in self._order})


def poison_new_buffers(monkeypatch):
    """So that a kernel which reads what none has written gives NaN."""
    allocate = OpenclQueue.allocate

    def poisoned(queue, nbytes):
        buffer = allocate(queue, nbytes)
        queue.upload(buffer, np.full(nbytes, 0xFF, np.uint8))
        queue.finish()
        return buffer

    monkeypatch.setattr(OpenclQueue, "allocate", poisoned)
