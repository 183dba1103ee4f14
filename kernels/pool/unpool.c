// MaxUnpool in three launches, so that the last value wins wherever an index repeats. One thread handles one element.

KERNEL {
    if (!at.inside) return;
#if STEP == 0  // no output is claimed
    claims[at.x] = 0;
#elif STEP == 1  // each input claims its output, by its own position plus one
    const i64 target = indices[at.x];
    if (target >= 0 && target < OUTPUTS) atomic_max_u32(claims + target, (u32)at.x + 1);
#else  // each output takes the highest claim
    const u32 claim = claims[at.x];
    y[at.x] = claim > 0 ? x[claim - 1] : (y_t)0;
#endif
}
