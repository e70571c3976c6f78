"""Picks one label for each vertex so that the sum of vertex costs and pairwise costs is least.

This is a partitioned boolean quadratic problem. Removing a vertex with at most two neighbours loses
nothing, which solves chains, trees and residual blocks exactly, in linear time. Where none is left,
the busiest vertex has to guess. It takes its locally best label; but such guesses need not agree across a
tangled graph, as a training step's is, so each label is also tried for all of them.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Costs: TypeAlias = NDArray[np.float64]
Pair: TypeAlias = tuple[str, str, Costs]


def solve_pbqp(own: Mapping[str, Costs], pairs: Iterable[Pair]) -> dict[str, int]:
    """The label of each vertex. A pair's costs are indexed by its two labels. Ties go to the lower label."""
    tables = list(pairs)

    def total(labels: Mapping[str, int]) -> float:
        between = sum(table[labels[u], labels[v]] for u, v, table in tables)
        return float(between + sum(cost[labels[vertex]] for vertex, cost in own.items()))

    labels, has_guessed = _solved(own, tables, None)
    if not has_guessed:
        return labels
    shared = range(min(len(cost) for cost in own.values() if len(cost) > 1))
    solutions = labels, *(_solved(own, tables, label)[0] for label in shared)
    return min((_improved(solution, own, tables) for solution in solutions), key=total)


def _improved(labels: dict[str, int], own: Mapping[str, Costs], pairs: Iterable[Pair]) -> dict[str, int]:
    """Each vertex in turn takes the best label beside its neighbours'."""
    around: dict[str, list[tuple[str, Costs]]] = {vertex: [] for vertex in own}
    for u, v, table in pairs:
        around[u].append((v, table))
        around[v].append((u, table.T))
    for vertex, cost in own.items():
        cost = cost + sum(table[:, labels[other]] for other, table in around[vertex])
        if cost.min() < cost[labels[vertex]]:
            labels[vertex] = int(cost.argmin())
    return labels


def _solved(
    own: Mapping[str, Costs], pairs: Iterable[Pair], guess: int | None
) -> tuple[dict[str, int], bool]:
    """The labels, and whether any was a guess."""
    costs, has_guessed = dict(own), False
    edges: dict[str, dict[str, Costs]] = {vertex: {} for vertex in costs}

    def connect(u: str, v: str, table: Costs) -> None:
        edges[u][v] = edges[u].get(v, 0) + table
        edges[v][u] = edges[u][v].T

    for pair in pairs:
        connect(*pair)

    removed: list[tuple[str, Costs, dict[str, Costs]]] = []
    pending = list(costs)
    while edges:
        if not pending:
            vertex = max(edges, key=lambda vertex: len(edges[vertex]))
        elif (vertex := pending.pop()) not in edges or len(edges[vertex]) > 2:
            continue
        cost, around = costs[vertex], edges.pop(vertex)
        for neighbour in around:
            del edges[neighbour][vertex]
        if len(around) == 2:
            (u, to_u), (v, to_v) = around.items()
            connect(u, v, (cost[:, None, None] + to_u[:, :, None] + to_v[:, None, :]).min(axis=0))
        else:
            if len(around) > 2 and len(cost) > 1:
                cost, has_guessed = _settled(cost, around, costs, guess), True
            costs |= {
                other: costs[other] + (cost[:, None] + table).min(axis=0) for other, table in around.items()
            }
        removed.append((vertex, cost, around))
        pending += around

    labels: dict[str, int] = {}
    for vertex, cost, around in reversed(removed):
        labels[vertex] = int(
            (cost + sum(table[:, labels[other]] for other, table in around.items())).argmin()
        )
    return labels, has_guessed


def _settled(
    cost: Costs, around: Mapping[str, Costs], costs: Mapping[str, Costs], guess: int | None
) -> Costs:
    """`cost` with every label ruled out but `guess`, or else the one that suits the neighbours best."""
    outlook = cost + sum((table + costs[other]).min(axis=1) for other, table in around.items())
    return np.where(np.arange(len(cost)) == (outlook.argmin() if guess is None else guess), cost, np.inf)
