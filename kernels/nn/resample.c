// Table-driven resampling. A thread computes VECTOR neighbours along an axis that stays as it is.
//
// An axis whose entry in TABLES is not negative looks its source up there in `lows`. One whose entry in BLENDS is not
// negative also blends with `highs` by `shares`, and that entry is its bit in the number of a corner.

KERNEL {
    if (!at.inside) return;
    const Index sizes[] = {SIZES}, x_strides[] = {X_STRIDES}, y_strides[] = {Y_STRIDES}, tables[] = {TABLES};
    const int blends[] = {BLENDS};
    Index source = 0, target = 0, gaps[BLEND_COUNT + 1];
    real high_shares[BLEND_COUNT + 1];
    Count left = (Count)at.x * VECTOR;
    UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
        const Index i = (Index)(left % (Count)sizes[axis]), low = tables[axis] < 0 ? i : (Index)lows[tables[axis] + i];
        left /= (Count)sizes[axis];
        source += low * x_strides[axis];
        target += i * y_strides[axis];
        if (blends[axis] >= 0) {
            gaps[blends[axis]] = (highs[tables[axis] + i] - low) * x_strides[axis];
            high_shares[blends[axis]] = shares[tables[axis] + i];
        }
    }

    real totals[VECTOR];
    EACH(corner, 1 << BLEND_COUNT) {
        Index cell = source;
        real share = 1, values[VECTOR];
        EACH(bit, BLEND_COUNT) {
            cell += (corner >> bit & 1) ? gaps[bit] : 0;
            share *= (corner >> bit & 1) ? high_shares[bit] : 1 - high_shares[bit];
        }
        LOAD_VECTOR(x, cell, VECTOR, values);
        EACH(v, VECTOR) totals[v] = corner ? totals[v] + share * values[v] : share * values[v];
    }
    STORE_VECTOR(y, target, VECTOR, totals);
}
