"""PagedAttention: causal attention over a cache of blocks, into which the step's keys and values go first."""

import math

import numpy as np

from wgfarm_kernels.cases.generate import blocks
from wgfarm_kernels.references.call import Array, Call, NoReference, Output, check_products

_MAX_HISTORY = 1 << 25


def paged_attention(
    call: Call,
    query: Array,
    key: Array | None,
    value: Array | None,
    key_cache: Array,
    value_cache: Array,
    starts: Array,
    past: Array,
    table: Array,
    slots: Array | None,
) -> list[Output]:
    pages, page_size, groups, size = key_cache.shape
    tokens, heads = len(query), int(call.attrs["num_heads"])
    if call.attrs.get("is_causal", 1) != 1 or call.attrs["kv_num_heads"] != groups:
        raise NoReference("only causal attention with the cache's number of heads has a reference")
    counts = np.diff(starts.astype(np.int64))
    if starts[0] != 0 or starts[-1] != tokens or (counts < 0).any() or (past < 0).any():
        raise NoReference("the sequence lengths do not divide the tokens among the sequences")
    lengths = past + counts
    if (lengths > table.shape[1] * page_size).any():
        raise NoReference("a sequence is longer than its row of the block table")
    # A table may name one block many times, so small inputs can stand for a history of any length.
    if lengths.sum() > _MAX_HISTORY or lengths.max() * groups * size > max(key_cache.size, _MAX_HISTORY):
        raise NoReference("the sequences are too long for the reference")
    check_products(2 * heads * size * int(np.dot(counts, lengths)))
    histories = [
        _slots(row, length, page_size, pages) if count else np.zeros(0, np.int64)
        for row, length, count in zip(table, lengths, counts, strict=True)
    ]
    if slots is None:
        slots = np.concatenate([history[first:] for history, first in zip(histories, past, strict=True)])
    if key is None or value is None:
        query, key, value = np.split(query, [heads * size, (heads + groups) * size], axis=1)
    keys, values = _written(key_cache, slots, key), _written(value_cache, slots, value)

    scale = float(call.attrs.get("scale") or size**-0.5)
    queries = query.reshape(tokens, groups, heads // groups, size)
    result, norm = np.empty(queries.shape), np.empty(queries.shape, np.float32)
    for start, count, history in zip(starts, counts, histories, strict=False):
        k, v = (cache[history].astype(np.float64).transpose(1, 0, 2) for cache in (keys, values))
        for block in blocks(int(count), (1 << 22) // (heads * history.size + 1) + 1):
            rows = slice(start + block.start, start + block.stop)
            last = history.size - count + np.arange(block.start, block.stop)
            result[rows], norm[rows] = _attend(queries[rows].astype(np.float64) * scale, k, v, last)
    shape, terms = (tokens, heads * size), int(lengths.max(initial=0)) + size
    output = Output(result.reshape(shape), terms, norm.reshape(shape), norm.reshape(shape))
    return [output, *(Output(cache.reshape(key_cache.shape), terms=0) for cache in (keys, values))]


def _slots(row: Array, length: int, page_size: int, pages: int) -> Array:
    """Where the cache holds each position of a sequence."""
    index, offset = np.divmod(np.arange(length), page_size)
    if not 0 <= row[index].min() <= row[index].max() < pages:
        raise NoReference("the block table names a block outside the cache")
    return np.asarray(row[index].astype(np.int64) * page_size + offset)


def _written(cache: Array, slots: Array, rows: Array) -> Array:
    """A copy of the cache as [slot, head, element], with `rows` in `slots`. A negative slot is no write."""
    flat, kept = cache.reshape(-1, *cache.shape[2:]).copy(), slots >= 0
    if np.unique(slots[kept]).size < kept.sum():
        raise NoReference("two writes to the cache collide")
    flat[slots[kept]] = rows.reshape(len(rows), *cache.shape[2:])[kept]
    return flat


def _attend(queries: Array, keys: Array, values: Array, last: Array) -> tuple[Array, Array]:
    """The result and the norm of its terms. Query `i` sees the keys up to `last[i]`."""
    queries = queries.transpose(1, 2, 0, 3)
    keys, values = keys[:, None], values[:, None]
    scores = np.where(np.arange(keys.shape[2]) <= last[:, None], queries @ keys.swapaxes(2, 3), -np.inf)
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    weights /= weights.sum(axis=3, keepdims=True)
    # The rounding of a score becomes a relative error of its weight.
    key_norm = np.linalg.norm(keys, axis=3, keepdims=True).max(axis=2, keepdims=True)
    gain = 1 + np.linalg.norm(queries, axis=3, keepdims=True) * key_norm / math.sqrt(keys.shape[3])
    norm = gain * np.sqrt(np.square(weights) @ np.square(values))
    return (weights @ values).transpose(2, 0, 1, 3), norm.transpose(2, 0, 1, 3)
