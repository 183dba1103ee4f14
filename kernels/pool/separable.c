// A threadgroup pools a tile in two passes through threadgroup memory: first each thread folds a strip down one input
// column, then each folds a strip along one row of those results. The work per output does not grow with the window.
// A tile is TILE_PLANES planes of TILE_ROWS x TILE_COLUMNS outputs, each TILE_VECTORS vectors of LANES channels.
// Where a tile is one flat stretch of memory it comes and goes through `stage`, in wide accesses even for odd widths.
// Other channels-first tiles leave through `turn`, so that neighbouring threads write neighbouring cells.

#include "pool/fold.h"
#include "pool/axis.h"
#if STAGED_IN || STAGED_OUT
#include "pool/stage.h"
#endif

#define ROW_STRIPS CEIL_DIV(TILE_ROWS, H_STRIP)
#define COLUMN_STRIPS CEIL_DIV(TILE_COLUMNS, W_STRIP)
#define DOWN_JOBS (TILE_PLANES * ROW_STRIPS * INPUT_COLUMNS * TILE_VECTORS)
#define ALONG_JOBS (COLUMN_STRIPS * TILE_PLANES * TILE_ROWS * TILE_VECTORS)
#define FOLDED(plane, row, column, vector) \
    (((((plane) * TILE_ROWS + (row)) * PITCH + (column)) * TILE_VECTORS + (vector)) * LANES)

// What the first pass reads and the second writes.
#define input_t x_t
#define output_t y_t
#if STAGED_IN
#define input_space SHARED
#else
#define input_space DEVICE
#endif
#if STAGED_OUT || TURNED
#define output_space SHARED
#else
#define output_space DEVICE
#endif

typedef struct { Index outer, plane, row, column, vector; } Strides;

// Takes the next digit of a number whose digits count `size` each.
FUNCTION Index take(PRIVATE Count *number, Index size) {
    const Count digit = *number % (Count)size;
    *number /= (Count)size;
    return (Index)digit;
}

KERNEL {
    const Axis h = {H_AXIS}, w = {W_AXIS};
    const Strides from = {X_STRIDES}, to = {Y_STRIDES};
    Count tile = (Count)at.gx;
    const Index vector0 = take(&tile, CEIL_DIV(VECTORS, TILE_VECTORS)) * TILE_VECTORS;
    const Index left = take(&tile, CEIL_DIV(w.out, TILE_COLUMNS)) * TILE_COLUMNS;
    const Index top = take(&tile, CEIL_DIV(h.out, TILE_ROWS)) * TILE_ROWS;
    const Index plane0 = take(&tile, CEIL_DIV(PLANES, TILE_PLANES)) * TILE_PLANES;
    const Index planes = PLANES % TILE_PLANES ? LESSER(TILE_PLANES, PLANES - plane0) : TILE_PLANES;
    const Index vectors = VECTORS % TILE_VECTORS ? LESSER(TILE_VECTORS, VECTORS - vector0) : TILE_VECTORS;
    const Index rows = h.out % TILE_ROWS ? LESSER(TILE_ROWS, h.out - top) : TILE_ROWS;
    const Index source = (Index)tile * from.outer + plane0 * from.plane + vector0 * from.vector;
    const Index target = (Index)tile * to.outer + plane0 * to.plane + vector0 * to.vector + top * to.row
                       + left * to.column;
    const Index column0 = TILE_COLUMNS < w.out ? start_of(w, left) : 0;

#if STAGED_IN
    const Index row0 = GREATER(start_of(h, top), 0);
    const Index row1 = LESSER(start_of(h, top + (ROW_STRIPS - 1) * H_STRIP) + H_SPAN, h.size);
    stage_in(stage, x, source + row0 * from.row, (int)((planes - 1) * from.plane + (row1 - row0) * from.row), at.lane);
    BARRIER();
    SHARED const input_t *origin = stage + (skew(source + row0 * from.row) - row0 * from.row);
#else
    DEVICE const input_t *origin = x + source;
#endif

    for (int job = at.lane; job < DOWN_JOBS; job += THREADS) {
        Count digits = (Count)job;
        const Index vector = take(&digits, TILE_VECTORS), column = take(&digits, INPUT_COLUMNS);
        const Index row = take(&digits, ROW_STRIPS) * H_STRIP, plane = (Index)digits, first = top + row;
        if (plane >= planes || vector >= vectors || row >= rows) continue;
        const Index position = TILE_COLUMNS < w.out ? CLAMP(column0 + column, 0, w.size - 1) : column;
        const Index line = plane * from.plane + position * from.column + vector * from.vector;
        acc cells[H_SPAN][LANES], strip[H_STRIP][LANES];
        input_space const input_t *input = origin + (line + start_of(h, first) * from.row);
        EACH(t, H_SPAN) LOAD_VECTOR(input, readable(h, first, t, 1) * from.row, LANES, cells[t]);
        EACH(v, LANES) SLIDE(H, is_padding(h, first, t) ? NEUTRAL : term(cells[t][v]), strip[o][v])
        EACH(o, H_STRIP) if (has_output(h, first, o))
            STORE_VECTOR(folded, FOLDED(plane, row + o, column, vector), LANES, strip[o]);
    }
    BARRIER();

#if TURNED
    const Strides put = {0, TILE_ROWS * (TILE_COLUMNS | 1), TILE_COLUMNS | 1, 1, 0};
    SHARED y_t *results = turn;
#elif STAGED_OUT
    const Strides put = to;
    SHARED y_t *results = stage + skew(target);
#else
    const Strides put = to;
    DEVICE y_t *results = y + target;
#endif

    for (int job = at.lane; job < ALONG_JOBS; job += THREADS) {
        Count digits = (Count)job;
        const Index vector = take(&digits, TILE_VECTORS), row = take(&digits, TILE_ROWS);
        const Index plane = take(&digits, TILE_PLANES);
        const Index first = left + (COLUMN_STRIPS > 1 ? (Index)digits * W_STRIP : 0);
        if (plane >= planes || vector >= vectors || row >= rows || first >= w.out) continue;
        const Index column = start_of(w, first) - column0;
        output_space output_t *output = results + (plane * put.plane + row * put.row + vector * put.vector);
        output += (first - left) * put.column;
        const Divisor down = divisor_of(counted_taps(h, top + row));
        acc cells[W_SPAN][LANES], strip[W_STRIP][LANES];
        EACH(t, W_SPAN)
            LOAD_VECTOR(folded, FOLDED(plane, row, column + readable(w, first, t, 1), vector), LANES, cells[t]);
        EACH(v, LANES) SLIDE(W, is_padding(w, first, t) ? NEUTRAL : cells[t][v], strip[o][v])
        EACH(o, W_STRIP) if (has_output(w, first, o)) {
            EACH(v, LANES) strip[o][v] = finish(strip[o][v], times(down, divisor_at(w, first, o)));
            STORE_VECTOR(output, o * put.column, LANES, strip[o]);
        }
    }

#if STAGED_OUT
    BARRIER();
    stage_out(y, stage, target, (int)((planes - 1) * to.plane + rows * to.row), at.lane);
#elif TURNED
    BARRIER();
    for (int job = at.lane; job < TILE_PLANES * TILE_ROWS * TILE_COLUMNS; job += THREADS) {
        Count digits = (Count)job;
        const Index column = take(&digits, TILE_COLUMNS), row = take(&digits, TILE_ROWS), plane = (Index)digits;
        if (plane >= planes || row >= rows || left + column >= w.out) continue;
        const y_t result = turn[plane * put.plane + row * put.row + column];
        y[target + plane * to.plane + row * to.row + column * to.column] = result;
    }
#endif
}
