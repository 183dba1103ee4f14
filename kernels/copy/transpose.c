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

    EACH(i, CEIL_DIV(BLOCK, THREADS)) {
        const Index cell = at.lane + i * THREADS, row = cell % BLOCK_ROWS, column = cell / BLOCK_ROWS;
        if (cell < BLOCK && top + row < ROWS && left + column < COLUMNS)
            STORE(block, row * PITCH + column, LOAD(x, row * X_ROW + column * X_COLUMN));
    }
    BARRIER();
    EACH(i, CEIL_DIV(BLOCK, THREADS)) {
        const Index cell = at.lane + i * THREADS, row = cell / BLOCK_COLUMNS, column = cell % BLOCK_COLUMNS;
        if (cell < BLOCK && top + row < ROWS && left + column < COLUMNS)
            y[row * Y_ROW + column * Y_COLUMN] = block[row * PITCH + column];
    }
}
