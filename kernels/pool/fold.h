// What each kind of pool does with values: term() of every cell, combine() from NEUTRAL, then finish().

typedef ACCUMULATOR acc;

#if IS_MAX
FUNCTION acc combine(acc a, acc b) { return MAXIMUM(a, b); }
#else
FUNCTION acc combine(acc a, acc b) { return a + b; }
#endif

FUNCTION acc term(acc v) {
#if IS_LP
    return POWER == 1 ? fabs(v) : POWER == 2 ? v * v : pow_real(fabs(v), POWER);
#else
    return v;
#endif
}

// How many cells an average divides by, with the reciprocal. The divisors of the axes multiply.
typedef struct { real count, share; } Divisor;

FUNCTION Divisor divisor_of(Index count) {
    const Divisor divisor = {(real)count, rough_reciprocal((real)count)};
    return divisor;
}

FUNCTION Divisor times(Divisor a, Divisor b) {
    const Divisor product = {a.count * b.count, a.share * b.share};
    return product;
}

FUNCTION acc finish(acc total, Divisor divisor) {
#if IS_LP
    return POWER == 1 ? total : POWER == 2 ? sqrt_real(total) : pow_real(total, 1 / POWER);
#elif IS_AVERAGE
    // One Newton step gives a division's rounding at a fraction of its cost. A half result could not show it.
    const acc rough = total * divisor.share;
    const acc exact = fma(fma(-rough, divisor.count, total), divisor.share, rough);
    return sizeof(y_t) == 2 || is_nan(exact) ? rough : exact;
#else
    return total;
#endif
}
