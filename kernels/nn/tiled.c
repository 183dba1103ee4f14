// Convolution and MatMul as products of a ROWS x TERMS matrix, gathered from x, and a TERMS x COLUMNS matrix w.
//
// A threadgroup computes one block of one group's product, and a thread THREAD_ROWS x THREAD_COLUMNS of that block.
// Each step stages BLOCK_TERMS terms of both matrices in threadgroup memory, STAGES - 1 steps ahead of their use.
// A small product fills the device by splitting its terms: among the TILE_Z layers of a threadgroup, which add up at
// the end, and among PARTS threadgroups, whose sums elementwise.c adds up.

#include "nn/emit.h"
#include "nn/staging.h"
#include "nn/matrix.h"

// `corner` points into w, so that the copies below it differ only by constants.
#define corner_t w_t
#define corner_space DEVICE

#define BLOCK_ROWS (TILE_Y * THREAD_ROWS)
#define BLOCK_COLUMNS (TILE_X * THREAD_COLUMNS)
#define BLOCK_TERMS (TILE_Z * DEPTH)
#define STAGE_SIZE (BLOCK_ROWS * A_PITCH + BLOCK_TERMS * B_PITCH)
#define PASS_HEIGHT (PASS_ROWS * TILE_Y)
#define EVEN_TERMS (PARTS * STEPS * BLOCK_TERMS == TERMS)

// Rows and columns past the end repeat the last ones. Their sums are never written.
#define KEPT_ROW(row) (ROWS % BLOCK_ROWS || THREAD_ROWS % PASS_ROWS ? LESSER(row, ROWS - 1) : (row))
#define KEPT_COLUMN(column, last) (COLUMNS % BLOCK_COLUMNS ? LESSER(column, last) : (column))

// Threads share out a tile in rows of `across` threads: each takes TURNS of its rows, and some vectors of each.
#define TURNS(height, across) CEIL_DIV(height, THREADS / (across))
#define X_TURNS TURNS(BLOCK_ROWS, X_ACROSS)
#define OWN_ROW(turn, across) ((int)(member / (across)) + (turn) * (THREADS / (across)))
#define EACH_OWN_ROW(row, turn, height, across) \
    UNROLL for (int turn = 0, row = OWN_ROW(0, across); turn < TURNS(height, across); row = OWN_ROW(++turn, across)) \
        if ((THREADS % (across) == 0 || member < THREADS / (across) * (across)) \
            && ((turn + 1) * (THREADS / (across)) <= (height) || row < (height)))
#define EACH_OWN_VECTOR(place, width, vector, across) \
    UNROLL for (int n_ = 0, place = (int)(member % (across)) * (vector); n_ < (width) / (vector) / (across); \
                n_++, place += (across) * (vector))

#define PREFETCH_ROW(name, start) \
    EACH(line_, CEIL_DIV(BLOCK_COLUMNS, 32)) PREFETCH(name + (start) + LESSER(left + 32 * line_, COLUMNS - 1))
#define PREFETCH_OPERAND(name, position) if (name##_step == 1) { \
    OFFSET(start_, name, group * ROWS + KEPT_ROW(top + m)); \
    PREFETCH_ROW(name, start_); }

KERNEL {
    const Index group = GROUPS > 1 ? (Index)((Count)at.gz / PARTS) : 0;
    const Index part = PARTS > 1 ? (Index)((Count)at.gz % PARTS) : 0;
    const Index top = at.gy * BLOCK_ROWS, left = at.gx * BLOCK_COLUMNS;
    const u32 member = (u32)at.lane, lane = member % 32, team = member / 32;
    const u32 team_row = team / (TILE_X / 4) % (TILE_Y / 8) * 8, team_column = team % (TILE_X / 4) * 4 * THREAD_COLUMNS;

    // A thread stages the same rows of x at every step: here is where each one's window begins.
    Index starts[X_TURNS], downs[X_TURNS], acrosses[X_TURNS];
    EACH(turn, X_TURNS) {
        const Index row = LESSER(top + OWN_ROW(turn, X_ACROSS), ROWS - 1);
        OFFSET(start, x_row, group * ROWS + row);
        starts[turn] = start + X_ORIGIN;
        downs[turn] = (Index)((Count)row / OUT_WIDTH % OUT_HEIGHT) * STRIDE_HEIGHT - PAD_HEIGHT;
        acrosses[turn] = (Index)((Count)row % OUT_WIDTH) * STRIDE_WIDTH - PAD_WIDTH;
    }
    OFFSET(w_start, w_group, group);
#if PREFETCH_WEIGHTS
    // The threadgroups that share these columns share the work of bringing them into the cache.
    const Index end = LESSER((part + 1) * STEPS * BLOCK_TERMS, TERMS), sharers = CEIL_DIV(ROWS, BLOCK_ROWS) * THREADS;
    _Pragma("unroll 1")
    for (Index k = part * STEPS * BLOCK_TERMS + at.gy * THREADS + at.lane; k < end; k += sharers)
        PREFETCH_ROW(w, w_start + k * W_TERM);
#endif
    EACH_OWN_ROW(m, turn, BLOCK_ROWS, 1) { EACH_OPERAND(PREFETCH_OPERAND) }
    await_inputs();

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
            EACH_OWN_VECTOR(n, BLOCK_COLUMNS, W_VECTOR, W_ACROSS) {
                const Index column = KEPT_COLUMN(left + n, W_COLUMNS - W_VECTOR);
                DEVICE const w_t *corner = w + (w_start + (first + OWN_ROW(0, W_ACROSS)) * W_TERM + column * W_COLUMN);
                EACH_OWN_ROW(k, turn, BLOCK_TERMS, W_ACROSS) {
                    const Index below = turn * (THREADS / W_ACROSS) * (Index)W_TERM;
                    STAGE(b, k * B_PITCH + n, corner, below, W_VECTOR, EVEN_TERMS || first + k < TERMS);
                }
            }
            EACH_OWN_VECTOR(k, BLOCK_TERMS, X_VECTOR, X_ACROSS) {
                const Count term = (Count)(first + k), tap = term / GROUP_INPUTS;
                const Index down = (Index)(tap / KERNEL_WIDTH) * DILATION_HEIGHT;
                const Index across = (Index)(tap % KERNEL_WIDTH) * DILATION_WIDTH;
                OFFSET(shift, x_term, (Index)term);
                EACH_OWN_ROW(m, turn, BLOCK_ROWS, X_ACROSS) {
                    const bool valid = (EVEN_TERMS || term < TERMS)
                        && (!PADDED_HEIGHT || (Count)(downs[turn] + down) < IN_HEIGHT)
                        && (!PADDED_WIDTH || (Count)(acrosses[turn] + across) < IN_WIDTH);
                    STAGE(a, m * A_PITCH + k, x, starts[turn] + shift, X_VECTOR, valid);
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

    // The sums pass through threadgroup memory, PASS_ROWS of each thread's at a time, and are written in whole rows.
    EACH(pass, CEIL_DIV(THREAD_ROWS, PASS_ROWS)) {
        const int done = pass * PASS_ROWS, count = LESSER(PASS_ROWS, THREAD_ROWS - done);
        BARRIER();
        EACH(i, PASS_ROWS) if (i < count) EACH(j, THREAD_COLUMNS / RUN) {
            const u32 m = (at.lz * PASS_ROWS + i) * TILE_Y + team_row + lane_row(lane);
            const u32 n = team_column + (j * 4 + lane_column(lane)) * RUN;
            STORE_VECTOR(tiles, m * SUM_PITCH + n, RUN, sums[done + i] + j * RUN);
        }
        BARRIER();
        EACH_OWN_VECTOR(n, BLOCK_COLUMNS, VECTOR, Y_ACROSS) {
            const Index first = top + done * TILE_Y, matrix = (part * GROUPS + group) * ROWS;
            const Index column = KEPT_COLUMN(left + n, COLUMNS - VECTOR);
            real totals[TURNS(PASS_HEIGHT, Y_ACROSS)][VECTOR], values[VECTOR];
            EACH_OWN_ROW(m, turn, PASS_HEIGHT, Y_ACROSS) {
                LOAD_VECTOR(tiles, m * SUM_PITCH + n, VECTOR, totals[turn]);
                EACH(layer, TILE_Z - 1) {
                    LOAD_VECTOR(tiles, ((layer + 1) * PASS_HEIGHT + m) * SUM_PITCH + n, VECTOR, values);
                    EACH(v, VECTOR) totals[turn][v] += values[v];
                }
                EVALUATE(matrix + KEPT_ROW(first + m), column, totals[turn]);
            }
            EACH_OWN_ROW(m, turn, PASS_HEIGHT, Y_ACROSS) {
                const bool inside = KEPT_ROW(first + m) == first + m && column == left + n;
                if (inside && (count == PASS_ROWS || m < count * TILE_Y))
                    EMIT(matrix + first + m, column, totals[turn]);
            }
        }
    }
}
