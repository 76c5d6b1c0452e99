"""Sorts keys by their dependencies, on disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from hery_pipelines.storage.disk_dict import DiskDict, Scratch

K = TypeVar("K", int, str)


@dataclass(slots=True)
class _Visit(Generic[K]):
    key: K
    unvisited: list[K]
    deepest: int = 0
    """The greatest depth among the dependencies that have been visited so far."""


def depths(
    dependencies: DiskDict[K, list[K]], scratch: Scratch, given: Iterable[tuple[K, int]] = ()
) -> tuple[DiskDict[K, int], DiskDict[K, None]]:
    """Returns a depth for each key, greater than those of its dependencies, and the keys that are on a cycle.

    What is neither `given` nor a key of `dependencies` has the depth 0. Only the chain being followed is in memory.
    """
    depth: DiskDict[K, int] = scratch.dictionary()
    cyclic: DiskDict[K, None] = scratch.dictionary()
    depth.update(given)
    for start, direct in dependencies.items():
        if depth.get(start) is not None:
            continue
        path, index_in_path = [_Visit(start, direct)], {start: 0}
        while path:
            visit = path[-1]
            if not visit.unvisited:
                depth.update([(visit.key, visit.deepest + 1)])
                del path[-1], index_in_path[visit.key]
                if path:
                    path[-1].deepest = max(path[-1].deepest, visit.deepest + 1)
            elif (other := visit.unvisited.pop()) in index_in_path:
                cyclic.update((each.key, None) for each in path[index_in_path[other] :])
            elif (known := depth.get(other)) is not None:
                visit.deepest = max(visit.deepest, known)
            elif (indirect := dependencies.get(other)) is not None:
                index_in_path[other] = len(path)
                path.append(_Visit(other, indirect))
    return depth, cyclic
