"""Counting ordered pairs, for many weightings of the rows at once.

`weights` is always (rows, weightings), of small whole numbers: bootstrap draws, or indicators of groups.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy

_LEAST_BLOCK = 128
_FEW = 16
_CACHED_VALUES = 2**18
_CHUNK_VALUES = 2**20


def dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def order_signs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a > b).astype(np.int8) - (a < b)


def few_at_a_time(weights: np.ndarray) -> Iterator[np.ndarray]:
    """The weightings in groups, for work that needs several numbers for each row and weighting."""
    step = max(16, _CHUNK_VALUES // len(weights))
    return (np.ascontiguousarray(weights[:, start : start + step]) for start in range(0, weights.shape[1], step))


def _running_total(weights: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, … rows. Adding whole slices is several times as fast as `cumsum` down columns."""
    run = min(16, 1 + weights.size // 4096)
    total = np.zeros((len(weights) // run + 1, run, weights.shape[1]), np.int32)
    flat = total.reshape(-1, weights.shape[1])
    flat[1 : len(weights) + 1] = weights
    for place in range(1, run):
        total[:, place] += total[:, place - 1]
    total[1:] += total[:-1, -1:].cumsum(0, np.int32)
    return flat


def weight_below(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the rows below each distinct value, and then of all rows; and each row's place in that."""
    order = np.argsort(values)
    is_new = np.r_[True, values[order][1:] != values[order][:-1]]
    place = np.empty_like(order)
    place[order] = is_new.cumsum() - 1
    total = _running_total(weights[order])
    return total[: len(values) + 1] if is_new.all() else total[np.flatnonzero(np.r_[is_new, True])], place


def _orders(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows by x, and their places in that by y. Ties are broken in opposite orders, so no tied pair agrees."""
    by_x = np.argsort(dense_ranks(x) * len(x) - dense_ranks(y))
    return by_x, len(x) - 1 - np.argsort(y[by_x][::-1], kind="stable")


def below_in_both(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of rows, each with the weight of the rows that have a smaller x and a smaller y.

    A row may come twice, and its two counts then add up. The plane is cut into strips along each axis, whose size
    grows as √rows. Pairs within a strip are compared directly, and all others by their strips alone. Both are
    matrix products, which run far faster than the gathers of a merge sort. Counts are exact in float32.
    """
    size, (by_x, by_y) = max(_LEAST_BLOCK, math.isqrt(len(x) // 2)), _orders(x, y)
    strip = (np.argsort(by_y) // size).astype(np.int16)
    earlier, strips = np.tri(size, k=-1, dtype=bool), np.arange(strip.max() + 1, dtype=np.int16)
    passed = np.zeros((len(strips), weights.shape[1]), np.float32)

    def within(keys: np.ndarray, block: np.ndarray) -> np.ndarray:
        return ((keys[:, None] > keys) & earlier[: len(keys), : len(keys)]).astype(np.float32) @ block

    for start in range(0, len(x), size):
        places = by_y[start : start + size].astype(np.int32)
        yield by_x[places], within(places, weights[by_x[places]].astype(np.float32))
        if len(strips) > 1:
            heights, rows = strip[start : start + size], by_x[start : start + size]
            block = weights[rows].astype(np.float32)
            yield rows, within(heights, block) + passed[heights]
            passed += (strips[:, None] > heights).astype(np.float32) @ block


def above_by_groups(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """How many rows of group a are above how many of group b."""
    order, groups = np.argsort(values), int(group.max()) + 1
    group, first_equal = group[order], np.searchsorted(values[order], values[order])
    # The rows below one are some whole blocks of the sorted rows, and then a few more.
    block, more = np.divmod(first_equal, _FEW)
    in_blocks = np.bincount(np.arange(len(group)) // _FEW * groups + group, minlength=(len(group) // _FEW + 1) * groups)
    totals = _running_total(in_blocks.reshape(-1, groups))
    counts = scipy.sparse.coo_array((np.ones(len(group)), (group, block)), (groups, len(totals))) @ totals
    for place in range(_FEW):
        rows = np.flatnonzero(more > place)
        cells = group[rows] * groups + group[block[rows] * _FEW + place]
        counts += np.bincount(cells, minlength=groups**2).reshape(groups, groups)
    return counts


def ordered_by_groups(x: np.ndarray, y: np.ndarray, groupings: list[np.ndarray]) -> list[np.ndarray]:
    """For each way to number the rows' groups: how many rows of group a are above how many of group b, in x and y.

    It cuts the plane as `below_in_both` does, but lists the pairs within a strip once for all the groupings.
    """
    size, (by_x, by_y) = max(_FEW, math.isqrt(len(x) // 2)), _orders(x, y)
    strip, sizes = np.argsort(by_y) // size, [int(group.max()) + 1 for group in groupings]
    counts = [_across_strips(strip, group[by_x], size) for group in groupings]
    for rows, keys in ((by_x[by_y], by_y), (by_x, strip)):
        for part, higher, lower in _pairs_within_strips(keys, size):
            for count, groups, group in zip(counts, sizes, groupings, strict=True):
                own = group[rows[part]]
                count += np.bincount((own * groups)[higher] + own[lower], minlength=groups**2).reshape(groups, groups)
    return counts


def _pairs_within_strips(keys: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """A few strips at a time, with the places in them of each pair whose later row has the larger key."""
    step, earlier = size * max(1, _CACHED_VALUES // size**2), np.tri(size, k=-1, dtype=bool)
    for start in range(0, len(keys), step):
        some = keys[start : start + step].astype(np.int32)
        strips = np.pad(some, (0, -len(some) % size), constant_values=-1).reshape(-1, size)
        pairs = np.flatnonzero((strips[:, :, None] > strips[:, None]) & earlier)
        higher = pairs // size
        yield slice(start, start + step), higher, pairs - (higher - higher // size) * size


def _across_strips(strip: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """The pairs that share no strip, of rows in the order of x with their `strip` along y."""
    groups, strips = int(group.max()) + 1, int(strip.max()) + 1
    passed, counts = np.zeros((strips, groups), np.int32), np.zeros((groups, groups))
    step = size * max(1, _CACHED_VALUES // (size * groups))
    for chunk in range(0, len(strip), step):
        below = []
        for start in range(chunk, min(chunk + step, len(strip)), size):
            heights = strip[start : start + size]
            below.append(_running_total(passed)[heights])
            np.add.at(passed, (heights, group[start : start + size]), np.int32(1))
        own = group[chunk : chunk + step]
        members = scipy.sparse.csc_array((np.ones(len(own)), own, np.arange(len(own) + 1)), (groups, len(own)))
        counts += members @ np.concatenate(below)
    return counts
