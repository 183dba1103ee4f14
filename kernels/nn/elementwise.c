// A formula over a matrix of COLUMNS columns. A thread computes VECTOR neighbouring elements.
//
// This also ends a product whose terms were split into PARTS: the first argument is then the sum of the parts.

#include "nn/emit.h"

KERNEL {
    if (!at.inside) return;
    const Count first = (Count)at.x * VECTOR;
    real totals[VECTOR];
    EACH(v, VECTOR) totals[v] = 0;
#ifdef PARTS
    EACH(part, PARTS) {
        real values[VECTOR];
        LOAD_VECTOR(partial, (Index)part * GRID_X * VECTOR + (Index)first, VECTOR, values);
        EACH(v, VECTOR) totals[v] += values[v];
    }
#endif
    const Index row = (Index)(first / COLUMNS), column = (Index)(first % COLUMNS);
    EVALUATE(row, column, totals);
    EMIT(row, column, totals);
}
