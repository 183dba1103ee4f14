// One thread computes a block of H_STRIP x W_STRIP outputs in registers: it folds each input row along its length,
// then folds those results down the columns, so neighbouring outputs share their work.
// A vector is LANES channels of one cell (channels last) or RUN cells of one row (channels first).

#include "pool/fold.h"
#include "pool/axis.h"
#include "pool/place.h"

// Aligned runs begin LEAD cells before the first tap.
#define LEAD (CEIL_DIV(W_BEFORE, RUN) * RUN - W_BEFORE)
#define RUNS CEIL_DIV(LEAD + W_SPAN, RUN)

// The terms of one row of the block's input, from its first tap `x`.
FUNCTION void load_row(DEVICE const x_t *x, Axis w, Index first, Index stride, PRIVATE acc *cells) {
    EACH(q, RUNS) {
        PRIVATE acc *run = cells + q * RUN * LANES;
        LOAD_VECTOR(x, readable(w, first, q * RUN - LEAD, RUN) * stride, RUN * LANES, run);
        EACH(v, RUN * LANES) run[v] = is_padding(w, first, q * RUN - LEAD) ? NEUTRAL : term(run[v]);
    }
}

KERNEL {
    if (!at.inside) return;
    const Axis d = {D_AXIS}, h = {H_AXIS}, w = {W_AXIS};
    const Strides from = {X_STRIDES}, to = {Y_STRIDES};
    const Place place = place_of(at, CHANNELS, d, h, w);
    x += plane_offset(place, from) + start_of(d, place.depth) * from.depth + start_of(h, place.row) * from.row
       + start_of(w, place.column) * from.column;
    y += output_offset(place, to);

    acc rows[H_SPAN][W_STRIP * LANES];
    EACH(i, D_TAPS) EACH(r, H_SPAN) {
        const Index layer = i * d.dilation;
        const Index row = readable(d, place.depth, layer, 1) * from.depth + readable(h, place.row, r, 1) * from.row;
        const bool skipped = is_padding(d, place.depth, layer) || is_padding(h, place.row, r);
        acc cells[RUNS * RUN * LANES], folded[W_STRIP];
        load_row(x + row, w, place.column, from.column, cells);
        EACH(v, LANES) {
            SLIDE(W, cells[(LEAD + t) * LANES + v], folded[o])
            EACH(c, W_STRIP) {
                const acc part = skipped ? NEUTRAL : folded[c];
                rows[r][c * LANES + v] = i == 0 ? part : combine(rows[r][c * LANES + v], part);
            }
        }
    }

    acc block[H_STRIP][W_STRIP * LANES];
    EACH(k, W_STRIP * LANES) SLIDE(H, rows[t][k], block[o][k])
    EACH(r, H_STRIP) {
        const Divisor outer = times(divisor_at(d, place.depth, 0), divisor_at(h, place.row, r));
        EACH(k, W_STRIP * LANES)
            block[r][k] = finish(block[r][k], times(outer, divisor_at(w, place.column, k / LANES)));
        EACH(q, W_STRIP / OUT_RUN) {
            const int c = q * OUT_RUN;
            if (has_output(h, place.row, r) && has_output(w, place.column, c))
                STORE_VECTOR(y, r * to.row + c * to.column, OUT_RUN * LANES, block[r] + c * LANES);
        }
    }
}
