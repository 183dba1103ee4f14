// Softmax or its LOG. A team of threads walks a line three times: for its maximum, for its sum, and to write it.

#include "nn/team.h"

KERNEL {
    const Index line = LESSER(FIRST_LINE, LINES - LINE_VECTOR);
    OFFSET(start, x_line, line);
    OFFSET(target, y_line, line);
    real values[VECTOR], largest[VECTOR], sums[VECTOR];
    EACH(v, VECTOR) largest[v] = -INF;
    EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) largest[v] = max_real(largest[v], values[v]);
    }
    COMBINE_TEAM(max_real, -INF, largest);

    EACH(v, VECTOR) sums[v] = 0;
    EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) sums[v] += exp_real(values[v] - largest[v]);
    }
    COMBINE_TEAM(add_real, (real)0, sums);

    EACH(v, VECTOR) sums[v] = LOG ? log_real(sums[v]) : div_real((real)1, sums[v]);
    if (at.inside) EACH_TERM(term, 0, TERMS) {
        LOAD_VECTOR(x, start + term * X_TERM, VECTOR, values);
        EACH(v, VECTOR) values[v] = LOG ? values[v] - largest[v] - sums[v] : exp_real(values[v] - largest[v]) * sums[v];
        STORE_VECTOR(y, target + term * Y_TERM, VECTOR, values);
    }
}
