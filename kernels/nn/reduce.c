// y = after(COMBINE over before(x)). A team of threads reduces PART_TERMS terms of a line.
//
// Lines too few to fill the device are cut into parts along z, and a second launch reduces the parts' results.

#include "nn/team.h"

KERNEL {
    const Index line = LESSER(FIRST_LINE, LINES - LINE_VECTOR);
    OFFSET(start, x_line, line);
    real totals[VECTOR];
    EACH(v, VECTOR) totals[v] = NEUTRAL;
    const Index part = LESSER(at.z, GRID_Z - 1), end = LESSER((part + 1) * PART_TERMS, TERMS);
    EACH_TERM(term, part * PART_TERMS, end) {
        OFFSET(shift, x_term, term);
        real values[VECTOR];
        LOAD_VECTOR(x, start + shift, VECTOR, values);
        EACH(v, VECTOR) totals[v] = COMBINE(totals[v], before(values + v));
    }
    COMBINE_TEAM(COMBINE, NEUTRAL, totals);
    if (at.inside && MEMBER == 0) EACH(v, LINE_VECTOR) {
        OFFSET(target, y_line, part * LINES + line + v);
        STORE(y, target, after(totals + v));
    }
}
