// The geometry of one spatial axis. Where its fields are constants, every test that cannot fail compiles to nothing.

typedef struct {
    Index size, taps, stride, dilation, before, after, out;
    Index strip;  // the neighbouring outputs that one thread computes
} Axis;

typedef struct { Index first, stop; } Taps;

// The input position of an output's first tap.
FUNCTION Index start_of(Axis a, Index output) { return output * a.stride - a.before; }

// Which of an output's taps lie from position `low` up to `high`.
FUNCTION Taps taps_within(Axis a, Index output, Index low, Index high) {
    const Index start = start_of(a, output);
    Taps taps;
    taps.first = LESSER(a.taps, (Index)CEIL_DIV((Count)GREATER(low - start, 0), (Count)a.dilation));
    taps.stop = LESSER(a.taps, (Index)CEIL_DIV((Count)GREATER(high - start, 0), (Count)a.dilation));
    return taps;
}

FUNCTION Index counted_taps(Axis a, Index output) {
    const Taps taps = taps_within(a, output, COUNT_PAD ? -a.before : 0, a.size + (COUNT_PAD ? a.after : 0));
    return taps.stop - taps.first;
}

// ---- Strips. `first` is a strip's first output, and `cell` counts input positions from that output's first tap.

FUNCTION Index last_strip(Axis a) { return (a.out - 1) / a.strip * a.strip; }
FUNCTION Index first_output(Axis a, Index strip) { return a.strip >= a.out ? 0 : strip * a.strip; }
FUNCTION bool has_output(Axis a, Index first, int i) { return last_strip(a) + i < a.out || first + i < a.out; }

FUNCTION bool is_before(Axis a, Index first, Index cell) { return cell < a.before && start_of(a, first) + cell < 0; }
FUNCTION bool is_after(Axis a, Index first, Index cell) {
    return start_of(a, last_strip(a)) + cell >= a.size && start_of(a, first) + cell >= a.size;
}
FUNCTION bool is_padding(Axis a, Index first, Index cell) {
    return is_before(a, first, cell) || is_after(a, first, cell);
}

// `cell`, or for padding the nearest from which `width` cells can be read, so that loads need no branch.
FUNCTION Index readable(Axis a, Index first, Index cell, int width) {
    const Index start = start_of(a, first);
    return is_before(a, first, cell) ? -start : is_after(a, first, cell) ? a.size - width - start : cell;
}

FUNCTION Divisor divisor_at(Axis a, Index first, int i) {
    const Index low = i * a.stride, high = low + (a.taps - 1) * a.dilation;
    const bool clipped = low < a.before || start_of(a, last_strip(a)) + high >= a.size;
    return divisor_of(clipped ? counted_taps(a, first + i) : a.taps);
}

// Folds the SPAN cells of a strip into its outputs: `cell` is an expression in t, and `output` a place named by o.
// Cut into runs of TAPS cells, each window is the end of one run and the start of the next. That makes at most
// three combines an output however wide the window, and never subtracts. The compiler drops the parts nobody reads.
#define SLIDE(A, cell, output) { \
    acc from_start[A##_SPAN], to_end[A##_SPAN]; \
    EACH(t, A##_SPAN) { \
        from_start[t] = to_end[t] = cell; \
        if (t / A##_DILATION % A##_TAPS > 0) \
            from_start[t] = combine(from_start[GREATER(t - A##_DILATION, 0)], to_end[t]); \
    } \
    UNROLL for (int t = A##_SPAN - 1 - A##_DILATION; t >= 0; t--) \
        if (t / A##_DILATION % A##_TAPS < A##_TAPS - 1) to_end[t] = combine(to_end[t], to_end[t + A##_DILATION]); \
    EACH(o, A##_STRIP) { \
        const int t = o * A##_STRIDE, last = t + (A##_TAPS - 1) * A##_DILATION; \
        output = t / A##_DILATION % A##_TAPS == 0 ? to_end[t] : combine(to_end[t], from_start[last]); \
    } }
