// For few, large windows with no padding, such as a global pool: a team of threads shares each window's taps, then
// combines its results through threadgroup memory. A vector is LANES channels (teams lie along y) or RUN taps (x).
// The grid's z cuts a window into parts. A second launch then pools the parts, which are terms already.

#include "pool/fold.h"

#if TEAM_ALONG_X
#define TEAM TILE_X
#define MEMBER at.lx
#define MEMBER_STEP 1
#define OUTPUT at.y
#else
#define TEAM TILE_Y
#define MEMBER at.ly
#define MEMBER_STEP TILE_X
#define OUTPUT at.x
#endif

#define STEPS CEIL_DIV(TAPS, TEAM * GRID_Z)
#define BATCH CEIL_DIV(STEPS, CEIL_DIV(STEPS, 16))  // loads in flight
#define LAST_BATCH ((STEPS - 1) / BATCH * BATCH)
#define RADIX 8

// Leaves the totals of a team's first `members` with the first one in RADIX of them.
FUNCTION void gather(Thread at, SHARED acc *results, PRIVATE acc *total, int members) {
    const int left = CEIL_DIV(members, RADIX);
    if (MEMBER >= left && MEMBER < members) EACH(v, LANES) results[v * THREADS + at.lane] = total[v];
    BARRIER();
    if (MEMBER < left) EACH(i, RADIX - 1) if ((i + 2) * left <= members || MEMBER + (i + 1) * left < members)
        EACH(v, LANES) total[v] = combine(total[v], results[v * THREADS + at.lane + (i + 1) * left * MEMBER_STEP]);
}

KERNEL {
    const Index outputs[] = {OUTPUT_SIZES}, from[] = {X_STRIDES}, to[] = {Y_STRIDES};
    const Index taps[] = {TAP_SIZES}, tap_strides[] = {TAP_STRIDES};
    const Index output = LESSER(OUTPUT, OUTPUTS - 1), part = GRID_Z > 1 ? LESSER(at.z, GRID_Z - 1) : 0;
    x += offset_of(output, OUTPUT_RANK, outputs, from);

    acc total[LANES];
    EACH(v, LANES) total[v] = NEUTRAL;
    for (Index step = 0; step < STEPS; step += BATCH) {
        acc batch[LANES];  // long sums lose less when each batch is summed apart
        EACH(i, BATCH) {
            const Index tap = ((step + i) * GRID_Z + part) * TEAM + MEMBER;
            const bool spare = (Index)(LAST_BATCH + i + 1) * GRID_Z * TEAM > TAPS && tap >= TAPS;
            acc cells[RUN * LANES];
            LOAD_VECTOR(x, offset_of(spare ? 0 : tap, TAP_RANK, taps, tap_strides), RUN * LANES, cells);
            EACH(v, RUN * LANES) if (IS_FIRST) cells[v] = term(cells[v]);
            EACH(v, RUN - 1) cells[0] = combine(cells[0], cells[v + 1]);
            EACH(v, LANES) cells[v] = spare ? NEUTRAL : cells[v];
            EACH(v, LANES) batch[v] = i == 0 ? cells[v] : combine(batch[v], cells[v]);
        }
        EACH(v, LANES) total[v] = STEPS == BATCH ? batch[v] : combine(total[v], batch[v]);
    }

#if TEAM > 1
    gather(at, results, total, TEAM);
#endif
#if TEAM > RADIX
    gather(at, results, total, CEIL_DIV(TEAM, RADIX));
#endif
#if TEAM > RADIX * RADIX
    gather(at, results, total, CEIL_DIV(TEAM, RADIX * RADIX));
#endif
#if TEAM > RADIX * RADIX * RADIX
    gather(at, results, total, CEIL_DIV(TEAM, RADIX * RADIX * RADIX));
#endif

    if (MEMBER > 0 || !at.inside) return;
    if (GRID_Z == 1) EACH(v, LANES) total[v] = finish(total[v], divisor_of(WINDOW));
    STORE_VECTOR(y, offset_of(output, OUTPUT_RANK, outputs, to) + part * (OUTPUTS * LANES), LANES, total);
}
