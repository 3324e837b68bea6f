"""A basis in as few bytes as a budget for its error allows. At a sensor's rate, a call takes as long as reading it.

Near one place, a few shapes span all of a smooth basis. So each block of 256 points has rows of its own, and a small
matrix that turns the coefficients into their weights. A row is kept in 32, 16 or 8 bits, or not at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runtime.backends.cpu.language import LANES, aligned_zeros

RUNS = 16  # in a block, of LANES consecutive points each
BLOCK = RUNS * LANES
TILE = 4  # runs whose sums stay in registers
BITS = (32, 16, 8)  # of each kind of row: floats, and whole numbers
GROUP = LANES // 2  # rows whose weights are worked out together, from two coefficients at a time
# A block's header, in int32: where each run starts; then its first group, and the first and the count of each kind.
FIRST_GROUP, FIRST_ROWS, COUNTS = RUNS, RUNS + 1, RUNS + 1 + len(BITS)
HEADER = COUNTS + len(BITS) + 1  # the last word makes their sum zero, so that a flipped bit is never followed

_LEVELS = np.array([1, 2**15 - 1, 2**7 - 1, 0.5])  # steps from zero to a row's largest value. The last kind is dropped
_WORD_STEPS = np.array([1, 2**-16, 2**-24, 0])
_EXACT_BYTES = 2**16  # a basis this small stays in cache as it is
_BATCH = 16  # blocks that are packed at once. Where their points lie far apart, they share one matrix


class Packing(NamedTuple):
    headers: np.ndarray  # (blocks, HEADER)
    mean: np.ndarray  # (blocks, BLOCK)
    groups: np.ndarray  # (groups, coefficients rounded up to even, GROUP)
    floats: np.ndarray  # (rows, BLOCK)
    halves: np.ndarray  # the same, in int32 words
    quarters: np.ndarray


def pack(mean: np.ndarray, fields: np.ndarray, allowed: np.ndarray, width: int) -> Packing:
    """`allowed` is, for each field, the RMS rounding of that field alone that would use up the whole budget.

    The budget holds in each block. `width` is the count of points in a row of their grid.
    """
    starts, exact = _starts(len(mean), width), fields.nbytes <= _EXACT_BYTES or not allowed.all()
    largest = np.maximum(np.maximum(fields.max(axis=1), -fields.min(axis=1)).astype(np.float64), 1e-30)
    # However small its coefficient was in training, a field keeps eight bits.
    units = np.ones(len(fields)) if exact else allowed.clip(largest / 2**24, largest / 2**9)
    runs, units = np.minimum(starts // LANES, (len(mean) - 1) // LANES), units.astype(np.float32)
    by_runs = [
        np.pad(a, [(0, 0), (0, gap)], "edge") if (gap := -len(mean) % LANES) else a for a in (mean[None], fields)
    ]
    means, fields = (array.reshape(len(array), -(-len(mean) // LANES), LANES) for array in by_runs)

    def batch(first: int, shared: bool) -> list[np.ndarray]:
        some = runs[first : first + _BATCH]
        values = fields.take(some, axis=1).reshape(len(fields), len(some), BLOCK).swapaxes(0, 1)
        return _packed(np.divide(values, units[:, None], order="C", dtype=np.float32), units, shared, exact)

    middle = max(0, (len(starts) - _BATCH) // 2)
    shared = exact or min((False, True), key=lambda shared: sum(part.nbytes for part in batch(middle, shared)))
    parts = list(zip(*(batch(first, shared) for first in range(0, len(starts), _BATCH)), strict=True))
    sizes = np.concatenate(parts[0])
    headers = np.column_stack([starts, sizes.cumsum(axis=0) - sizes, sizes[:, 1:]])
    headers = np.column_stack([headers, -headers.sum(axis=1)]).astype(np.int32)
    return Packing(*map(_aligned, ([headers], [means[0, runs].astype(np.float32).reshape(-1, BLOCK)], *parts[1:])))


def _starts(points: int, width: int) -> np.ndarray:
    """(blocks, RUNS), each in order: runs that lie above each other go together. Spare ones start at `points`."""
    starts = np.arange(0, points, LANES, dtype=np.int32)
    starts = starts[np.lexsort((starts % width, starts // (width * RUNS)))]
    return np.sort(np.concatenate([starts, np.full(-len(starts) % RUNS, points, np.int32)]).reshape(-1, RUNS))


def _packed(values: np.ndarray, units: np.ndarray, shared: bool, exact: bool) -> list[np.ndarray]:
    """From (blocks, fields, BLOCK) in `units`: each block's count of groups and of each kind, the groups, the rows."""
    blocks, count, _ = values.shape
    turns, kinds, steps = np.eye(count)[None], np.zeros((1, count), int), np.ones((1, count))
    if not exact:
        products = (wide := values.astype(np.float64)) @ wide.swapaxes(1, 2)
        turns = np.linalg.eigh(products.sum(axis=0, keepdims=True) if shared else products)[1].swapaxes(1, 2)
        values = turns.astype(np.float32, order="C") @ values
        largest = np.abs(values).max(axis=(0, 2) if shared else 2, initial=1e-30).reshape(-1, count)
        kinds = _kinds(largest)
        steps = largest / _LEVELS[kinds]
        values /= steps.astype(np.float32)[..., None]
        steps *= _WORD_STEPS[kinds]
    rows = [values[np.broadcast_to(kinds == number, (blocks, count))] for number in range(len(BITS))]
    sizes = np.zeros((blocks, 1 + len(BITS)), int)
    sizes[:, 1:] = (kinds[..., None] == np.arange(len(BITS))).sum(axis=1)
    sizes[-len(turns) :, 0] = needed = -(-(kinds < len(BITS)).sum(axis=1) // GROUP)
    most = -(-count // GROUP)
    weights = np.zeros((len(turns), most * GROUP, count + count % 2), np.float32)
    order = np.arange(len(turns))[:, None], kinds.argsort(axis=1, kind="stable")
    weights[:, :count, :count] = (turns * units * steps[..., None])[order]
    groups = weights.reshape(len(turns), most, GROUP, weights.shape[2])[np.arange(most) < needed[:, None]]
    return [sizes, groups.swapaxes(1, 2), rows[0].astype(np.float32), *map(_words, rows[1:], BITS[1:])]


def _words(rows: np.ndarray, bits: int) -> np.ndarray:
    """Several runs in each int32. Shifted left by 0, `bits`, ..., a word is as near as can be to each run's value.

    So reading one needs no mask: it is rounded with the later runs' bits in place below it.
    """
    runs, words = rows.reshape(-1, 32 // bits, LANES), np.zeros((rows.size * bits // (32 * LANES), LANES), np.int32)
    for run in reversed(range(32 // bits)):
        below = (words.view(np.uint32) >> bits).view(np.int32)
        wanted = runs[:, run] - below.astype(np.float32) * np.float32(2.0 ** (bits - 32))
        words = np.rint(wanted).astype(np.int32) << (32 - bits) | below
    return words.reshape(len(rows), BLOCK * bits // 32)


def _kinds(largest: np.ndarray) -> np.ndarray:
    """For (blocks, rows), indices into _LEVELS. The cheapest roundings are made first, until the budget is spent."""
    costs = (largest[..., None] / _LEVELS[1:]) ** 2 / 12
    ranked = np.sort(costs.reshape(len(costs), -1))
    dearest = np.where(ranked.cumsum(axis=1) <= 1, ranked, -1).max(axis=1)
    return (costs <= dearest[:, None, None]).sum(axis=2)


def _aligned(parts: Sequence[np.ndarray]) -> np.ndarray:
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    memory = aligned_zeros((sum(part.nbytes for part in parts) // 4,))
    return np.concatenate(parts, out=memory.view(parts[0].dtype).reshape(shape))
