// Moves a flat stretch of elements between device and threadgroup memory in aligned chunks of 16 bytes, wherever the
// stretch begins. Element `begin` of the buffer lies at `skew(begin)` in the stage, so that chunks line up in both.

#define CHUNK (16 / (int)sizeof(stage_t))

FUNCTION int skew(Index begin) { return (int)(begin & (CHUNK - 1)); }

// In positions of the stage: the stretch is [begin, end), and whole chunks cover [body, tail).
typedef struct { int begin, body, tail, end; } Stretch;

FUNCTION Stretch stretch_of(Index begin, int count) {
    Stretch s;
    s.begin = skew(begin);
    s.end = s.begin + count;
    s.body = LESSER(s.begin ? CHUNK : 0, s.end);
    s.tail = GREATER(s.end & -CHUNK, s.body);
    return s;
}

// The position of loose element number `i`, before or after the whole chunks. Past the last one, `end` or more.
FUNCTION int loose(Stretch s, int i) { return s.begin + i < s.body ? s.begin + i : s.tail + s.begin + i - s.body; }

#define IN_ROUNDS CEIL_DIV(MOST_STAGED_IN, CHUNK * THREADS)
#define OUT_ROUNDS CEIL_DIV(MOST_STAGED_OUT, CHUNK * THREADS)
#define LOOSE_ROUNDS CEIL_DIV(2 * CHUNK, THREADS)

// Every load is issued before the first store waits for one.
FUNCTION void stage_in(SHARED stage_t *stage, DEVICE const x_t *x, Index begin, int count, int lane) {
    const Stretch s = stretch_of(begin, count);
    x += begin - s.begin;
    u32 words[IN_ROUNDS][4];
    x_t singles[LOOSE_ROUNDS];
    EACH(i, LOOSE_ROUNDS) singles[i] = x[LESSER(loose(s, lane + i * THREADS), s.end - 1)];
    if (s.body < s.tail) {
        EACH(i, IN_ROUNDS) {
            const int position = LESSER(s.body + (lane + i * THREADS) * CHUNK, s.tail - CHUNK);
            READ_CELLS(DEVICE, u32, 4, words[i], (DEVICE const u32 *)(x + position))
        }
        EACH(i, IN_ROUNDS) {
            const int position = s.body + (lane + i * THREADS) * CHUNK;
            if (position < s.tail) WRITE_CELLS(SHARED, u32, 4, (SHARED u32 *)(stage + position), words[i])
        }
    }
    EACH(i, LOOSE_ROUNDS) if (loose(s, lane + i * THREADS) < s.end) stage[loose(s, lane + i * THREADS)] = singles[i];
}

FUNCTION void stage_out(DEVICE y_t *y, SHARED const stage_t *stage, Index begin, int count, int lane) {
    const Stretch s = stretch_of(begin, count);
    y += begin - s.begin;
    EACH(i, OUT_ROUNDS) {
        const int position = s.body + (lane + i * THREADS) * CHUNK;
        if (position < s.tail) {
            u32 words[4];
            READ_CELLS(SHARED, u32, 4, words, (SHARED const u32 *)(stage + position))
            WRITE_CELLS(DEVICE, u32, 4, (DEVICE u32 *)(y + position), words)
        }
    }
    EACH(i, LOOSE_ROUNDS) {
        const int position = loose(s, lane + i * THREADS);
        if (position < s.end) y[position] = stage[position];
    }
}
