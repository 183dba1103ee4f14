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

// Replaces `values`, the first argument for VECTOR columns of a row unless an operand is, by the formula's results.
// No load may pass a store, so a thread with several vectors evaluates them all before it writes any.
#define EVALUATE(row, column, values) do { \
    const Index row_ = (row), column_ = (column); \
    real arguments_[VECTOR][ARGUMENTS]; \
    EACH(e_, VECTOR) arguments_[e_][0] = (values)[e_]; \
    EACH_OPERAND(READ_OPERAND) \
    EACH(e_, VECTOR) (values)[e_] = formula(arguments_[e_]); } while (0)

#define EMIT(row, column, values) do { \
    OFFSET(target_, y, row); \
    STORE_VECTOR(y, target_ + (column) * y_step, VECTOR, values); } while (0)
