// Convolution and MatMul as products of a ROWS x TERMS matrix, gathered from x, and a TERMS x COLUMNS matrix w.
//
// A threadgroup computes one block of one group's product, and a thread THREAD_ROWS x THREAD_COLUMNS of that block.
// Each step stages BLOCK_TERMS terms of both matrices in threadgroup memory, STAGES - 1 steps ahead of their use.
// A small product fills the device by splitting its terms: among the TILE_Z layers of a threadgroup, which add up at
// the end, and among PARTS threadgroups, whose sums elementwise.c adds up.

#include "nn/emit.h"
#include "nn/staging.h"
#include "nn/matrix.h"

#define BLOCK_ROWS (TILE_Y * THREAD_ROWS)
#define BLOCK_COLUMNS (TILE_X * THREAD_COLUMNS)
#define BLOCK_TERMS (TILE_Z * DEPTH)
#define STAGE_SIZE (BLOCK_ROWS * A_PITCH + BLOCK_TERMS * B_PITCH)
#define EVEN_TERMS (PARTS * STEPS * BLOCK_TERMS == TERMS)

// X_ACROSS threads share each row of x's tile, so a thread stages the same X_SHARE rows at every step.
#define X_DOWN (THREADS / X_ACROSS)
#define X_SHARE CEIL_DIV(BLOCK_ROWS, X_DOWN)
#define W_ACROSS (BLOCK_COLUMNS / W_VECTOR)

// The sums pass through threadgroup memory, PASS_ROWS of each thread's rows at a time, to be written in whole rows.
#define PASS_HEIGHT (PASS_ROWS * TILE_Y)
#define Y_ACROSS (BLOCK_COLUMNS / VECTOR)

// Repeats a statement for this thread's share of `count` items, which it knows as `item`.
#define SHARE_OUT(item, count) \
    UNROLL for (int turn_ = 0, item = at.lane; turn_ < CEIL_DIV(count, THREADS); turn_++, item += THREADS) \
        if ((count) % THREADS == 0 || item < (count))

KERNEL {
    const Index group = GROUPS > 1 ? at.gz / PARTS : 0, part = at.gz % PARTS;
    const Index top = at.gy * BLOCK_ROWS, left = at.gx * BLOCK_COLUMNS;
    const int lane = at.lane % 32, team = at.lane / 32;
    const int team_row = team / (TILE_X / 4) % (TILE_Y / 8) * 8, team_column = team % (TILE_X / 4) * 4 * THREAD_COLUMNS;

    // Rows and columns past the end repeat the last one. Their sums are never written.
    Index starts[X_SHARE], downs[X_SHARE], acrosses[X_SHARE];
    EACH(i, X_SHARE) {
        const Index row = LESSER(top + at.lane / X_ACROSS + i * X_DOWN, ROWS - 1);
        OFFSET(start, x_row, group * ROWS + row);
        starts[i] = start + X_ORIGIN;
        downs[i] = (Index)((Count)row / OUT_WIDTH % OUT_HEIGHT) * STRIDE_HEIGHT - PAD_HEIGHT;
        acrosses[i] = (Index)((Count)row % OUT_WIDTH) * STRIDE_WIDTH - PAD_WIDTH;
    }
    OFFSET(w_start, w_group, group);

    real sums[THREAD_ROWS][THREAD_COLUMNS];
    EACH(i, THREAD_ROWS) EACH(j, THREAD_COLUMNS) sums[i][j] = 0;
    int filling = 0;
    _Pragma("unroll 1") for (Index step = 0; step < STEPS + STAGES - 1; step++) {
        AWAIT_BATCHES(STAGES - 2);
        BARRIER();
        if (step < STEPS) {
            const Index first = (part * STEPS + step) * BLOCK_TERMS;
            SHARED a_t *a = (SHARED a_t *)tiles + filling * STAGE_SIZE;
            SHARED b_t *b = a + BLOCK_ROWS * A_PITCH;
            SHARE_OUT(item, BLOCK_TERMS * W_ACROSS) {
                const int k = (int)((u32)item / W_ACROSS), n = (int)((u32)item % W_ACROSS) * W_VECTOR;
                const Index column = COLUMNS % BLOCK_COLUMNS ? LESSER(left + n, W_COLUMNS - W_VECTOR) : left + n;
                const Index cell = w_start + k * (Index)W_TERM + column * W_COLUMN;
                STAGE(b, k * B_PITCH + n, w, cell + first * W_TERM, W_VECTOR, EVEN_TERMS || first + k < TERMS);
            }
            EACH(j, BLOCK_TERMS / X_VECTOR / X_ACROSS) {
                const int k = (at.lane % X_ACROSS + j * X_ACROSS) * X_VECTOR;
                const Count term = (Count)(first + k), tap = term / GROUP_INPUTS;
                const Index down = (Index)(tap / KERNEL_WIDTH) * DILATION_HEIGHT;
                const Index across = (Index)(tap % KERNEL_WIDTH) * DILATION_WIDTH;
                OFFSET(shift, x_term, (Index)term);
                EACH(i, X_SHARE) {
                    const int m = at.lane / X_ACROSS + i * X_DOWN;
                    const bool valid = (EVEN_TERMS || term < TERMS)
                        & (!PADDED_HEIGHT || (Count)(downs[i] + down) < IN_HEIGHT)
                        & (!PADDED_WIDTH || (Count)(acrosses[i] + across) < IN_WIDTH);
                    if (BLOCK_ROWS % X_DOWN == 0 || m < BLOCK_ROWS)
                        STAGE(a, m * A_PITCH + k, x, starts[i] + shift, X_VECTOR, valid);
                }
            }
        }
        END_BATCH();
        filling = filling == STAGES - 1 ? 0 : filling + 1;
        if (step >= STAGES - 1) {
            // The stage that will be filled next is the oldest.
            SHARED const a_t *a = (SHARED const a_t *)tiles + filling * STAGE_SIZE;
            SHARED const b_t *b = a + BLOCK_ROWS * A_PITCH;
            multiply(sums, a + team_row * A_PITCH + at.lz * DEPTH, b + at.lz * DEPTH * B_PITCH + team_column, lane);
        }
    }

    EACH(pass, THREAD_ROWS / PASS_ROWS) {
        BARRIER();
        EACH(i, PASS_ROWS) EACH(j, THREAD_COLUMNS / RUN) {
            const int m = at.lz * PASS_HEIGHT + i * TILE_Y + team_row + lane_row(lane);
            const int n = team_column + (j * 4 + lane_column(lane)) * RUN;
            STORE_VECTOR(tiles, m * SUM_PITCH + n, RUN, sums[pass * PASS_ROWS + i] + j * RUN);
        }
        BARRIER();
        SHARE_OUT(item, PASS_HEIGHT * Y_ACROSS) {
            const int m = (int)((u32)item / Y_ACROSS), n = (int)((u32)item % Y_ACROSS) * VECTOR;
            const Index row = top + pass * PASS_HEIGHT + m, column = left + n;
            real totals[VECTOR], values[VECTOR];
            LOAD_VECTOR(tiles, m * SUM_PITCH + n, VECTOR, totals);
            EACH(layer, TILE_Z - 1) {
                LOAD_VECTOR(tiles, ((layer + 1) * PASS_HEIGHT + m) * SUM_PITCH + n, VECTOR, values);
                EACH(v, VECTOR) totals[v] += values[v];
            }
            if ((ROWS % BLOCK_ROWS == 0 || row < ROWS) && (COLUMNS % BLOCK_COLUMNS == 0 || column < COLUMNS))
                EMIT((part * GROUPS + group) * ROWS + row, column, totals);
        }
    }
}
