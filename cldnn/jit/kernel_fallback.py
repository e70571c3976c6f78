"""Replaces the kernels that a driver has refused, and no others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from cldnn.compiler.selection import KernelChoice
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DotProduct, TensorCores
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId

_NAMED_NODES = 3


class KernelFallback:
    def __init__(self) -> None:
        self.refusals: dict[Kernel, Error] = {}

    def choices(
        self, first: Mapping[NodeId, KernelChoice], forced: Mapping[NodeId, str]
    ) -> dict[NodeId, KernelChoice]:
        """Raises a node's first refusal where it has no kernel left."""
        choices = dict(first)
        for id, choice in first.items():
            if any(map(self._refusal, choice.variants)):
                variants = tuple(self._accepted(variant, forced.get(id)) for variant in choice.variants)
                ranking = self._ranking(choice, variants[0])
                choices[id] = replace(choice, variants=variants, ranking=ranking, is_tuned=False)
        return choices

    def warnings(
        self, first: Mapping[NodeId, KernelChoice], last: Mapping[NodeId, KernelChoice]
    ) -> Iterator[str]:
        changes = defaultdict[str, dict[NodeId, Variant]](dict)
        for id, choice in first.items():
            for refused, taken in zip(choice.variants, last[id].variants, strict=True):
                if refused is not taken:
                    changes[_change(refused, taken)].setdefault(id, refused)
        for change, nodes in changes.items():
            named = ", ".join(map(repr, [*nodes][:_NAMED_NODES]))
            others = f" and {len(nodes) - _NAMED_NODES} more" * (len(nodes) > _NAMED_NODES)
            refused = next(iter(nodes.values()))
            yield (
                f"the driver refused {change}, more slowly, for {named}{others}; a newer driver than "
                f"{refused.device.driver} may accept it. The cause: {self._refusal(refused)}"
            )

    def _refusal(self, variant: Variant) -> Error | None:
        return next(filter(None, (self.refusals.get(it.kernel) for it in variant.plan.launches)), None)

    def _accepted(self, variant: Variant, forced: str | None) -> Variant:
        if (refusal := self._refusal(variant)) is None:
            return variant
        for other in _alternatives(variant, forced is not None):
            if self._refusal(other) is None:
                return other
        raise refusal

    def _ranking(self, choice: KernelChoice, taken: Variant) -> selector.Ranking:
        seconds, refusals = dict(choice.ranking.seconds), dict(choice.ranking.refusals)
        if choice.kernel and choice.kernel != taken.candidate.name:
            del seconds[choice.kernel]
            refusals[choice.kernel] = "the driver does not accept it"
        return selector.Ranking(seconds, refusals)


def _alternatives(refused: Variant, keeps_kernel: bool) -> Iterator[Variant]:
    """The best for a device that is asked for less and less, and then every other portable kernel."""
    problem, device = refused.problem, refused.device
    # OpenCL promises neither inline assembly nor more local memory than a driver reports.
    modest = replace(
        device,
        tensor_cores=min(device.tensor_cores, TensorCores.warp),
        tensor_memory=min(device.tensor_memory, device.local_memory),
    )
    portable = replace(
        modest,
        tensor_cores=TensorCores.none,
        dot_product=DotProduct.shifts,
        avoids_ptx=bool(device.tensor_cores),
    )
    for lesser, count in ((device, 1), (modest, 1), (portable, None)):
        kernels = selector.rank((problem,), lesser).seconds
        allowed = [name for name in kernels if not keeps_kernel or name == refused.candidate.name]
        yield from (selector.best_variant(problem, name, lesser) for name in allowed[:count])


def _change(refused: Variant, taken: Variant) -> str:
    if not _uses_tensor_cores(refused):
        return "a kernel, so another runs"
    return f"a tensor-core kernel, so {'simpler' if _uses_tensor_cores(taken) else 'the portable'} ones run"


def _uses_tensor_cores(variant: Variant) -> bool:
    return any(Need.tensor_cores in launch.kernel.needs for launch in variant.plan.launches)
