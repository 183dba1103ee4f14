// Any pool. One thread computes one output for LANES neighbouring channels, visiting each tap inside the input.
// Under the strategy "tract" the geometry is read from a table, so one compiled kernel serves every shape.

#include "pool/fold.h"
#include "pool/axis.h"
#include "pool/place.h"

#if UNROLLED
#define EACH_TAP(t, axis, range) EACH(t, axis.taps) if (t >= range.first && t < range.stop)
#else
#define EACH_TAP(t, axis, range) for (Index t = range.first; t < range.stop; t++)
#endif

// Whether a later cell takes the place of the maximum so far. The first NaN wins, and so does the first of equals.
FUNCTION bool beats(acc v, acc best) {
#if IS_FLOAT
    return less_real(best, v) || (is_nan(v) && !is_nan(best));
#else
    return best < v;
#endif
}

KERNEL {
    if (!at.inside) return;
    const Axis d = {D_AXIS}, h = {H_AXIS}, w = {W_AXIS};
    const Strides from = {X_STRIDES}, to = {Y_STRIDES};
    const Place place = place_of(at, CHANNELS, d, h, w);
    const Taps deep = taps_within(d, place.depth, 0, d.size);
    const Taps down = taps_within(h, place.row, 0, h.size);
    const Taps across = taps_within(w, place.column, 0, w.size);
    x += plane_offset(place, from);

    acc total[LANES];
    Index winner[LANES];
    EACH(v, LANES) { total[v] = NEUTRAL; winner[v] = -1; }
    EACH_TAP(i, d, deep) EACH_TAP(j, h, down) {
        const Index depth = start_of(d, place.depth) + i * d.dilation, row = start_of(h, place.row) + j * h.dilation;
        acc line[LANES];  // long sums lose less when each row is summed apart
        EACH(v, LANES) line[v] = NEUTRAL;
        EACH_TAP(k, w, across) {
            const Index column = start_of(w, place.column) + k * w.dilation;
            acc cells[LANES];
            LOAD_VECTOR(x, depth * from.depth + row * from.row + column * from.column, LANES, cells);
#if HAS_INDICES
            const Index number = COLUMN_MAJOR ? (column * h.size + row) * d.size + depth
                                              : (depth * h.size + row) * w.size + column;
            EACH(v, LANES) if (winner[v] < 0 || beats(cells[v], total[v])) { total[v] = cells[v]; winner[v] = number; }
#else
            EACH(v, LANES) line[v] = combine(line[v], term(cells[v]));
#endif
        }
        if (!HAS_INDICES) EACH(v, LANES) total[v] = combine(total[v], line[v]);
    }

#if IS_AVERAGE
    const real count = (real)counted_taps(d, place.depth) * counted_taps(h, place.row) * counted_taps(w, place.column);
    EACH(v, LANES) total[v] = count > 0 ? div_real(total[v], count) : NOT_A_NUMBER;
#else
    EACH(v, LANES) total[v] = finish(total[v], divisor_of(1));
#endif
    STORE_VECTOR(y, output_offset(place, to), LANES, total);

#if HAS_INDICES
    const Strides numbered = {INDEX_STRIDES};
    const i64 cells_per_plane = (i64)d.size * h.size * w.size, plane = (i64)place.image * CHANNELS + place.channel;
    i64 numbers[LANES];
    EACH(v, LANES) numbers[v] = winner[v] < 0 ? -1 : (plane + v) * cells_per_plane + winner[v];
    STORE_VECTOR(indices, output_offset(place, numbered), LANES, numbers);
#endif
}
