// y = x, where x runs along the rows and y along the columns of a matrix, for each position on the other axes.
// A threadgroup reads a block of BLOCK_ROWS x BLOCK_COLUMNS in x's order and writes it in y's.

#define BLOCK (BLOCK_ROWS * BLOCK_COLUMNS)

KERNEL {
    const Index sizes[] = {SIZES}, from[] = {X_STRIDES}, to[] = {Y_STRIDES};
    const Index blocks_across = CEIL_DIV(COLUMNS, BLOCK_COLUMNS), blocks_down = CEIL_DIV(ROWS, BLOCK_ROWS);
    const Index left = at.gx % blocks_across * BLOCK_COLUMNS, top = at.gx / blocks_across % blocks_down * BLOCK_ROWS;
    const Index matrix = at.gx / blocks_across / blocks_down;
    x += offset_of(matrix, RANK, sizes, from) + top * X_ROW + left * X_COLUMN;
    y += offset_of(matrix, RANK, sizes, to) + top * Y_ROW + left * Y_COLUMN;

    // Cells past an edge repeat the last one, so that no load waits behind a branch.
    const Index last_row = LESSER(ROWS - top, BLOCK_ROWS) - 1, last_column = LESSER(COLUMNS - left, BLOCK_COLUMNS) - 1;
    EACH(i, CEIL_DIV(BLOCK, THREADS)) {
        const int cell = at.lane + i * THREADS;
        const Index row = (Index)((u32)cell % BLOCK_ROWS), column = (Index)((u32)cell / BLOCK_ROWS);
        const Index offset = LESSER(row, last_row) * X_ROW + LESSER(column, last_column) * X_COLUMN;
        if (BLOCK % THREADS == 0 || cell < BLOCK) STORE(block, row * PITCH + column, LOAD(x, offset));
    }
    BARRIER();
    EACH(i, CEIL_DIV(BLOCK, THREADS)) {
        const int cell = at.lane + i * THREADS;
        const Index row = (Index)((u32)cell / BLOCK_COLUMNS), column = (Index)((u32)cell % BLOCK_COLUMNS);
        if (row <= last_row && column <= last_column)
            y[row * Y_ROW + column * Y_COLUMN] = block[row * PITCH + column];
    }
}
