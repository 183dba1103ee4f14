"""Rearranging the lanes of several vectors."""

from collections.abc import Callable, Sequence

from tractlab.device.cpu.values import Value


def floor_power(n: int) -> int:
    """The largest power of two that is at most `n`."""
    return 1 << max(n, 1).bit_length() - 1


def ceil_power(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def gather(vector: Callable[[int], Value], lanes: int, positions: Sequence[int | None]) -> Value:
    """The elements at `positions` of the sequence `vector(0)`, `vector(1)`, ... A None is a lane that nothing reads."""
    places = [(None, None) if position is None else divmod(position, lanes) for position in positions]
    first, *rest = dict.fromkeys(source for source, _ in places if source is not None)
    result, picks = vector(first), [lane if source == first else None for source, lane in places]
    if not rest:
        return result.pick(picks)
    for index in rest:
        picks = [lanes + (lane or 0) if source == index else pick for pick, (source, lane) in zip(picks, places)]
        result = result.pick(picks, vector(index))
        picks = [None if pick is None else at for at, pick in enumerate(picks)]
    return result


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors. Each round swaps the off-diagonal blocks of one size."""
    square, n = list(rows), len(rows)
    for block in (1 << power for power in range(n.bit_length() - 1)):
        low = [lane - block + n if lane & block else lane for lane in range(n)]
        for upper in (row for row in range(n) if not row & block):
            a, b = square[upper], square[upper + block]
            square[upper], square[upper + block] = a.pick(low, b), a.pick([lane + block for lane in low], b)
    return square
