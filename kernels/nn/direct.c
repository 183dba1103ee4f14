// A convolution with no threadgroup memory, for depthwise layers and other narrow groups.
//
// A thread computes VECTOR channels of PIXELS neighbours in one output row. Its channels each have their own input
// (DEPTHWISE) or lie in one group. Taps are clamped into the input and zeroed afterwards, so the loads need no branch
// and the compiler shares them between neighbours. The weights are [row][column][input of the group][channel].

#include "nn/emit.h"

#if KERNEL_WIDTH <= 11
#define EACH_COLUMN EACH(column, KERNEL_WIDTH)
#else
#define EACH_COLUMN for (Index column = 0; column < KERNEL_WIDTH; column++)
#endif
#if KERNEL_HEIGHT * KERNEL_WIDTH * GROUP_INPUTS <= 36
#define UNROLL_FEW UNROLL
#else
#define UNROLL_FEW
#endif

KERNEL {
    if (!at.inside) return;
    const Count vectors = CHANNELS / VECTOR, runs = CEIL_DIV(OUT_WIDTH, PIXELS);
    const Index channel = (Index)((Count)at.x % vectors) * VECTOR;
    const Index first = (Index)((Count)at.x / vectors % runs) * PIXELS;
    const Count line = (Count)at.x / vectors / runs;
    const Index top = (Index)(line % OUT_HEIGHT) * STRIDE_HEIGHT - PAD_HEIGHT, left = first * STRIDE_WIDTH - PAD_WIDTH;
    const Index plane = (Index)(line / OUT_HEIGHT) * X_IMAGE + channel / GROUP_OUTPUTS * GROUP_INPUTS * x_step;

    real sums[PIXELS][VECTOR];
    EACH(p, PIXELS) EACH(v, VECTOR) sums[p][v] = 0;
    UNROLL_FEW for (Index row = 0; row < KERNEL_HEIGHT; row++) {
        const Index down = top + row * DILATION_HEIGHT, kept_down = CLAMP(down, 0, IN_HEIGHT - 1);
        UNROLL_FEW for (Index input = 0; input < GROUP_INPUTS; input++) {
            EACH_COLUMN {
                real weights[VECTOR];
                const Index term = (row * KERNEL_WIDTH + column) * GROUP_INPUTS + input;
                LOAD_VECTOR(w, term * CHANNELS + channel, VECTOR, weights);
                EACH(p, PIXELS) {
                    const Index across = left + (p * (Index)STRIDE_WIDTH + column * (Index)DILATION_WIDTH);
                    const Index kept_across = CLAMP(across, 0, IN_WIDTH - 1);
                    const Index cell = plane + input * x_step + kept_down * X_ROW + kept_across * X_COLUMN;
                    real values[VECTOR];
#if DEPTHWISE
                    GATHER(x, cell, values);
#else
                    EACH(v, VECTOR) values[v] = LOAD(x, cell);
#endif
                    const bool inside = !PADDED || (down == kept_down && across == kept_across);
                    EACH(v, VECTOR) sums[p][v] += (inside ? values[v] : (real)0) * weights[v];
                }
            }
        }
    }
    EACH(p, PIXELS) EVALUATE((Index)line * OUT_WIDTH + LESSER(first + p, OUT_WIDTH - 1), channel, sums[p]);
    EACH(p, PIXELS) {
        if (OUT_WIDTH % PIXELS == 0 || first + p < OUT_WIDTH)
            EMIT((Index)line * OUT_WIDTH + first + p, channel, sums[p]);
    }
}
