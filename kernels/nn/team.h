// A team of threads that walks one line of TERMS elements: the terms of one output of a reduction, or one softmax.
//
// Neighbouring threads read neighbouring memory. So when the line runs ALONG memory a team lies along x and reads
// VECTOR terms at a time. Otherwise it lies along y, and walks VECTOR neighbouring lines at once.

#include "nn/layout.h"

#if ALONG
#define TEAM TILE_X
#define MEMBER at.lx
#define MEMBER_GAP 1
#define FIRST_LINE at.y
#define TERM_VECTOR VECTOR
#else
#define TEAM TILE_Y
#define MEMBER at.ly
#define MEMBER_GAP TILE_X
#define FIRST_LINE (at.x * VECTOR)
#define TERM_VECTOR 1
#endif
#define LINE_VECTOR (VECTOR / TERM_VECTOR)

#define add_real(a, b) ((a) + (b))
#define mul_real(a, b) ((a) * (b))

#define EACH_TERM(term, from, to) \
    _Pragma("unroll 4") for (Index term = (from) + MEMBER * TERM_VECTOR; term < (to); term += TEAM * TERM_VECTOR)

// Every member publishes its totals, then combines those of `count` members that lie `gap` apart.
#define MEET(combine, neutral, totals, first, gap, count) do { \
    BARRIER(); \
    EACH(t_, LINE_VECTOR) meeting[t_ * THREADS + at.lane] = totals[t_]; \
    BARRIER(); \
    EACH(t_, LINE_VECTOR) { \
        totals[t_] = neutral; \
        EACH(m_, count) { \
            const int other_ = (first) + m_ * (gap); \
            const real value_ = meeting[t_ * THREADS + at.lane + (LESSER(other_, TEAM - 1) - MEMBER) * MEMBER_GAP]; \
            totals[t_] = combine(totals[t_], other_ < TEAM ? value_ : neutral); \
        } \
    } } while (0)

// Leaves each member with its lines' totals in all of `totals`. Every thread of the threadgroup must take part.
#define SQUAD LESSER(TEAM, 16)
#define COMBINE_TEAM(combine, neutral, totals) do { \
    EACH(t_, TERM_VECTOR - 1) totals[0] = combine(totals[0], totals[t_ + 1]); \
    if (TEAM > 1) MEET(combine, neutral, totals, MEMBER / SQUAD * SQUAD, 1, SQUAD); \
    if (TEAM > SQUAD) MEET(combine, neutral, totals, 0, SQUAD, CEIL_DIV(TEAM, SQUAD)); \
    EACH(t_, TERM_VECTOR - 1) totals[t_ + 1] = totals[0]; } while (0)
