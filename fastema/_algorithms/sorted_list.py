"""A sorted list of floats in scratch space: a B-tree of two levels, searched by vectors.

Values lie in sorted *buckets*, padded with infinities. A full bucket is split, and neighbours that
would half fill one are joined. Buckets hold about the square root of the values, so a change costs
that many vector operations over eight, and has no branch that depends on the data.
"""

import math
from typing import NamedTuple

from fastema._data.arrays import Array
from fastema._jit.compile import inline
from fastema._jit.memory import WORD, floats_at, integers_at
from fastema._simd.scans import shifted
from fastema._simd.vectors import (
    ALONG_VECTOR,
    LANES,
    Mask,
    Vector,
    at_least,
    at_most,
    broadcast,
    count_lanes,
    sum_lanes,
    where,
)
from fastema._simd.views import pull, push

WORDS_PER_VALUE = 7  # of memory, for room for at least eight values

_LEAST_WIDTH = 48  # of a bucket, where there may be several

# The words of the head. FINGER is the bucket of the last value that was asked for.
SIZE, BUCKETS, FINGER, BEFORE_FINGER = range(4)


class SortedList(NamedTuple):
    head: Array
    tops: Array  # each bucket's greatest value, then infinities
    sizes: Array  # as floats, so that vectors can add them up
    addresses: Array  # of the buckets in order, then of the free ones
    width: int  # of a bucket
    pool: int  # the address of the first


@inline
def sorted_list(address: int, most: int) -> SortedList:
    """The list at an address, for up to `most` values."""
    width, buckets = most // LANES * LANES + LANES, 1
    if most > _LEAST_WIDTH:
        width = max(int(math.sqrt(most)) // LANES * LANES, _LEAST_WIDTH)
        buckets = 4 * most // width + 2  # any two neighbours hold over half of one
    padded = (buckets + LANES - 1) // LANES * LANES
    sizes, head = address + padded * WORD, address + (2 * padded + buckets * width) * WORD
    return SortedList(
        head=integers_at(head, 4),
        tops=floats_at(address, padded),
        sizes=floats_at(sizes, padded),
        addresses=integers_at(head + 4 * WORD, buckets),
        width=width,
        pool=sizes + padded * WORD,
    )


@inline
def _vector(address: int, k: int) -> Vector:
    return pull(address, k, (broadcast(0.0, ALONG_VECTOR),))[0]


@inline
def _empty(s: SortedList, bucket: int, start: int) -> None:
    values = floats_at(s.addresses[bucket], s.width)
    for k in range(start, s.width):
        values[k] = math.inf


@inline
def clear(s: SortedList) -> None:
    for bucket in range(len(s.addresses)):
        s.addresses[bucket] = s.pool + bucket * s.width * WORD
    for bucket in range(len(s.tops)):
        s.tops[bucket], s.sizes[bucket] = math.inf, 0.0
    s.head[SIZE], s.head[BUCKETS], s.head[FINGER], s.head[BEFORE_FINGER] = 0, 1, 0, 0
    _empty(s, 0, 0)


@inline
def _is_below(values: Vector, value: float, inclusive: bool) -> Mask:
    return values <= value if inclusive else values < value


@inline
def _bucket_of(s: SortedList, value: float, inclusive: bool) -> int:
    """The first bucket that is not wholly below the value, or else the last."""
    last, below = s.head[BUCKETS] - 1, 0
    for k in range((last + LANES - 1) // LANES):
        below += count_lanes(_is_below(_vector(s.tops.ctypes.data, k), value, inclusive))
    return min(below, last)


@inline
def _resized(s: SortedList, bucket: int, change: int) -> int:
    """Note a change in a bucket's size, and return the new one."""
    size = int(s.sizes[bucket]) + change
    s.sizes[bucket] = size
    s.head[SIZE] += change
    s.head[BEFORE_FINGER] += change * (bucket < s.head[FINGER])
    return size


@inline
def _move_entry(s: SortedList, source: int, target: int) -> None:
    s.tops[target], s.sizes[target] = s.tops[source], s.sizes[source]
    s.addresses[target] = s.addresses[source]


@inline
def _split(s: SortedList, bucket: int) -> None:
    count, half = s.head[BUCKETS], s.width // 2
    free = s.addresses[count]
    for k in range(count, bucket, -1):
        _move_entry(s, k - 1, k)
    s.addresses[bucket + 1] = free
    lower = floats_at(s.addresses[bucket], s.width)
    upper = floats_at(s.addresses[bucket + 1], s.width)
    for k in range(half):
        upper[k], upper[half + k], lower[half + k] = lower[half + k], math.inf, math.inf
    s.tops[bucket], s.sizes[bucket], s.sizes[bucket + 1] = lower[half - 1], half, half
    s.head[BUCKETS], s.head[FINGER], s.head[BEFORE_FINGER] = count + 1, 0, 0


@inline
def _join(s: SortedList, bucket: int) -> None:
    """Move the next bucket's values into this one."""
    last, freed = s.head[BUCKETS] - 1, s.addresses[bucket + 1]
    lower = floats_at(s.addresses[bucket], s.width)
    upper = floats_at(s.addresses[bucket + 1], s.width)
    size = int(s.sizes[bucket])
    for k in range(int(s.sizes[bucket + 1])):
        lower[size + k] = upper[k]
    s.sizes[bucket] += s.sizes[bucket + 1]
    s.tops[bucket] = lower[int(s.sizes[bucket]) - 1]
    for k in range(bucket + 1, last):
        _move_entry(s, k + 1, k)
    s.tops[last], s.sizes[last], s.addresses[last] = math.inf, 0.0, freed
    s.head[BUCKETS], s.head[FINGER], s.head[BEFORE_FINGER] = last, 0, 0


@inline
def insert(s: SortedList, value: float) -> None:
    bucket = _bucket_of(s, value, False)
    address, previous = s.addresses[bucket], broadcast(-math.inf, ALONG_VECTOR)
    for k in range(s.width // LANES):
        here = _vector(address, k)
        push(address, k, (at_most(at_least(shifted(here, previous, 1), value), here),))
        previous = here
    size = _resized(s, bucket, 1)
    if value > s.tops[bucket] or size == 1:  # seldom, so the next search need not wait for it
        s.tops[bucket] = value
    if size == s.width:
        _split(s, bucket)


@inline
def remove(s: SortedList, value: float) -> None:
    """The value must be in the list."""
    bucket = _bucket_of(s, value, False)
    address, following = s.addresses[bucket], broadcast(math.inf, ALONG_VECTOR)
    for k in range(s.width // LANES - 1, -1, -1):
        here = _vector(address, k)
        push(address, k, (where(here < value, here, shifted(here, following, -1)),))
        following = here
    size = _resized(s, bucket, -1)
    if value == s.tops[bucket]:
        s.tops[bucket] = floats_at(address, s.width)[max(size - 1, 0)]
    room = s.width // 2 - size if size else s.width
    if bucket > 0 and s.sizes[bucket - 1] <= room:
        _join(s, bucket - 1)
    elif bucket + 1 < s.head[BUCKETS] and s.sizes[bucket + 1] <= room:
        _join(s, bucket)


@inline
def neighbours(s: SortedList, index: int) -> tuple[float, float]:
    """The value at an index, and the next one if there is any. Nearby indices are found soonest."""
    bucket, before = s.head[FINGER], s.head[BEFORE_FINGER]
    while index < before:
        bucket, before = bucket - 1, before - int(s.sizes[bucket - 1])
    while index >= before + int(s.sizes[bucket]):
        bucket, before = bucket + 1, before + int(s.sizes[bucket])
    s.head[FINGER], s.head[BEFORE_FINGER] = bucket, before
    values, place = floats_at(s.addresses[bucket], s.width), index - before
    if place + 1 == int(s.sizes[bucket]) and bucket + 1 < s.head[BUCKETS]:
        return values[place], floats_at(s.addresses[bucket + 1], s.width)[0]
    return values[place], values[place + 1]


@inline
def count_below(s: SortedList, value: float, inclusive: bool) -> float:
    bucket, before, inside = _bucket_of(s, value, inclusive), broadcast(0.0, ALONG_VECTOR), 0
    for k in range(bucket // LANES):
        before += _vector(s.sizes.ctypes.data, k)
    nearest = _vector(s.sizes.ctypes.data, bucket // LANES)
    for k in range(s.width // LANES):
        inside += count_lanes(_is_below(_vector(s.addresses[bucket], k), value, inclusive))
    total = sum_lanes(before, LANES) + sum_lanes(nearest, bucket % LANES)
    return total + min(inside, s.sizes[bucket])
