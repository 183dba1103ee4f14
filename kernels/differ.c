// The tuner's check of an answer where it lies. One thread holds one element of y against the expected one, and then
// poisons it for the next candidate. Both buffers include the poison around the output, so a stray write shows too.

KERNEL {
    if (!at.inside) return;
    const real got = LOAD(y, at.x), wanted = LOAD(expected, at.x), slack = LOAD(allowed, 0);
    const bool apart = less_real(wanted + slack, got) || less_real(got, wanted - slack);
    if (is_nan(got) != is_nan(wanted) || apart) atomic_max_u32(differs, 1u);
    STORE(y, at.x, NOT_A_NUMBER);
}
