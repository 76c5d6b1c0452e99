"""Orders things that wait for one another, on disk."""

from typing import TypeVar

from hery_pipelines.database.scratch import DiskDict, Scratch

K = TypeVar("K", int, str)


def depths(waits_for: DiskDict[K, list[K]], scratch: Scratch) -> tuple[DiskDict[K, int], DiskDict[K, None]]:
    """For each key, a number above those of all that it waits for; and the keys that lie on a cycle.

    What is not a key of `waits_for` has the depth 0.
    """
    depth: DiskDict[K, int] = scratch.dictionary()
    cyclic: DiskDict[K, None] = scratch.dictionary()
    for start, others in waits_for.items():
        if depth.get(start) is not None:
            continue
        path, places, deepest = [(start, list(others))], {start: 0}, [0]
        while path:
            node, remaining = path[-1]
            if not remaining:
                found = deepest.pop() + 1
                depth.update([(node, found)])
                del path[-1], places[node]
                deepest[-1:] = [max(each, found) for each in deepest[-1:]]
            elif (other := remaining.pop()) in places:
                cyclic.update((each, None) for each, _ in path[places[other] :])
            elif (known := depth.get(other)) is not None:
                deepest[-1] = max(deepest[-1], known)
            elif (further := waits_for.get(other)) is not None:
                places[other] = len(path)
                path.append((other, list(further)))
                deepest.append(0)
    return depth, cyclic
