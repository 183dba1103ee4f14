// Softmax or its LOG. A team of threads walks a line three times: for its maximum, for its sum, and to write it.

#include "nn/team.h"

FUNCTION real log_of_one_plus(real v) {
    return less_real(v, (real)1e-3f) ? v - v * v / 2 + v * v * v / 3 : log_real(1 + v);
}

KERNEL {
    const Index line = LESSER(FIRST_LINE, LINES - LINE_VECTOR);
    OFFSET(start, x_line, line);
    OFFSET(target, y_line, line);
    real values[VECTOR], largest[VECTOR], sums[VECTOR], peaks[VECTOR];
    EACH(v, VECTOR) largest[v] = -INF;
    EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) largest[v] = max_real(largest[v], values[v]);
    }
    COMBINE_TEAM(max_real, -INF, largest);

    // Under LOG the maxima are summed apart, so that terms too small to change 1 still reach the logarithm.
    EACH(v, VECTOR) sums[v] = peaks[v] = 0;
    EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) {
            const real shifted = values[v] - largest[v], share = exp_real(shifted);
            const bool peak = LOG && !less_real(shifted, (real)0);
            sums[v] += peak ? (real)0 : share;
            peaks[v] += peak ? share : (real)0;
        }
    }
    COMBINE_TEAM(add_real, (real)0, sums);
    if (LOG) COMBINE_TEAM(add_real, (real)0, peaks);

    EACH(v, VECTOR) sums[v] = LOG ? log_of_one_plus(sums[v] + (peaks[v] - 1)) : div_real((real)1, sums[v]);
    if (at.inside) EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) values[v] = LOG ? values[v] - largest[v] - sums[v] : exp_real(values[v] - largest[v]) * sums[v];
        STORE_VECTOR(y, target + term * Y_TERM, VECTOR, values);
    }
}
