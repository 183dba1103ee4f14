// y = x, where both run along the same innermost axis.
// One thread moves OUTPUTS vectors of VECTOR elements, a threadgroup apart so that neighbours touch neighbours.

KERNEL {
    const Index sizes[] = {SIZES}, from[] = {X_STRIDES}, to[] = {Y_STRIDES};
    const Index first = at.gx * (THREADS * OUTPUTS) + at.lane;
    VALUE values[OUTPUTS][VECTOR];
    EACH(i, OUTPUTS) {
        const Index vector = LESSER(first + i * THREADS, VECTORS - 1);
        LOAD_VECTOR(x, offset_of(vector, RANK, sizes, from), VECTOR, values[i]);
    }
    EACH(i, OUTPUTS) {
        const Index vector = first + i * THREADS;
        if (vector < VECTORS) STORE_VECTOR(y, offset_of(vector, RANK, sizes, to), VECTOR, values[i]);
    }
}
