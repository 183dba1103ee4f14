// The end of every kernel that applies a formula: read its operands, evaluate it and write y.
//
// y and each operand are matrices: a layout places their rows, and their columns lie `name_step` apart.
// EACH_OPERAND lists the operands with their positions among the formula's ARGUMENTS.

#include "nn/layout.h"

#define READ_OPERAND(name, position) { \
    OFFSET(start_, name, row_); \
    real values_[VECTOR]; \
    GATHER(name, start_ + column_ * name##_step, values_); \
    EACH(e_, VECTOR) arguments_[e_][position] = values_[e_]; }

// Writes VECTOR columns of one row. `first` holds the formula's first argument, unless an operand does.
#define EMIT(row, column, first) do { \
    const Index row_ = (row), column_ = (column); \
    real arguments_[VECTOR][ARGUMENTS], results_[VECTOR]; \
    EACH(e_, VECTOR) arguments_[e_][0] = (first)[e_]; \
    EACH_OPERAND(READ_OPERAND) \
    EACH(e_, VECTOR) results_[e_] = formula(arguments_[e_]); \
    OFFSET(target_, y, row_); \
    STORE_VECTOR(y, target_ + column_ * y_step, VECTOR, results_); } while (0)
