// The matrix primitive: 32 threads, as 8 rows of 4, add the product of two staged tiles to their sums.
//
// `a` is [row][term] and `b` is [term][column], each at the corner that these threads start from, and DEPTH terms are
// consumed. sums[i][j] belongs to row `lane_row + i * TILE_Y` and column `(j / RUN * 4 + lane_column) * RUN + j % RUN`.

#define a_t TILE_TYPE
#define b_t TILE_TYPE
#define a_space SHARED
#define b_space SHARED

#if TENSOR_CORES

#define RUN 2
FUNCTION u32 lane_row(u32 lane) { return lane / 4; }
FUNCTION u32 lane_column(u32 lane) { return lane % 4; }

// Each lane names one row of one of four 8x8 blocks, and receives two elements of each block.
#define LOAD_BLOCKS(manner, blocks, pointer) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" manner ".shared.b16 {%0, %1, %2, %3}, [%4];" \
        : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3]) : "r"(shared_address(pointer)))

FUNCTION void multiply(real sums[][THREAD_COLUMNS], const f16 *a, const f16 *b, u32 lane) {
    a += (lane % 8 + lane / 8 % 2 * TILE_Y) * A_PITCH + lane / 16 * 8;
    b += lane % 16 * B_PITCH + lane / 16 * 8;
    EACH(k, DEPTH / 16) {
        u32 left[THREAD_ROWS / 2][4], right[THREAD_COLUMNS / 4][4];
        EACH(i, THREAD_ROWS / 2) LOAD_BLOCKS("", left[i], a + 2 * i * TILE_Y * A_PITCH + 16 * k);
        EACH(j, THREAD_COLUMNS / 4) LOAD_BLOCKS(".trans", right[j], b + 16 * k * B_PITCH + 16 * j);
        EACH(i, THREAD_ROWS / 2) EACH(j, THREAD_COLUMNS / 2) {
            real *upper = sums[2 * i] + 2 * j, *lower = sums[2 * i + 1] + 2 * j;
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
                : "r"(left[i][0]), "r"(left[i][1]), "r"(left[i][2]), "r"(left[i][3]),
                  "r"(right[j / 2][j % 2 * 2]), "r"(right[j / 2][j % 2 * 2 + 1]));
        }
    }
}

#else

// In this order every four lanes read only two vectors of each tile, which halves the cycles of a load.
#define RUN 4
FUNCTION u32 lane_row(u32 lane) { return lane / 8 * 2 + lane % 2; }
FUNCTION u32 lane_column(u32 lane) { return lane / 2 % 4; }

FUNCTION void multiply(PRIVATE real (*sums)[THREAD_COLUMNS], SHARED const real *a, SHARED const real *b, u32 lane) {
    a += lane_row(lane) * A_PITCH;
    b += lane_column(lane) * RUN;
#if ASYNC_COPIES
    UNROLL
#endif
    for (int first = 0; first < DEPTH; first += 4) {
        real left[THREAD_ROWS][4];
        EACH(i, THREAD_ROWS) LOAD_VECTOR(a, i * TILE_Y * A_PITCH + first, 4, left[i]);
        EACH(k, 4) {
            real right[THREAD_COLUMNS];
            EACH(j, THREAD_COLUMNS / RUN) LOAD_VECTOR(b, (first + k) * B_PITCH + j * 4 * RUN, RUN, right + j * RUN);
            EACH(i, THREAD_ROWS) EACH(j, THREAD_COLUMNS) sums[i][j] += left[i][k] * right[j];
        }
    }
}

#endif
