// Copies from a buffer into a threadgroup array. Where the hardware can, they run while the thread computes.
//
// STAGE starts a copy of `count` elements, or of zeros unless `valid`. END_BATCH closes the copies started since the
// last batch, and AWAIT_BATCHES(n) returns once all but the thread's latest n batches have arrived. PREFETCH asks for
// a cache line that will be read later.

#define STAGE_NOW(tile, place, buffer, offset, count, valid) do { \
    real staged_[count]; \
    EACH(s_, count) staged_[s_] = 0; \
    if (valid) LOAD_VECTOR(buffer, offset, count, staged_); \
    STORE_VECTOR(tile, place, count, staged_); } while (0)

#if ASYNC_COPIES

FUNCTION u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

template <int BYTES> FUNCTION void start_copy(void *to, const void *from, bool valid) {
    const u32 target = shared_address(to), wanted = valid ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(from), "r"(wanted));
    else if constexpr (BYTES == 8 || BYTES == 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
            ::"r"(target), "l"(from), "r"(wanted), "n"(BYTES));
}

#define STAGE(tile, place, buffer, offset, count, valid) do { \
    if constexpr (sizeof(tile##_t) == sizeof(buffer##_t) && sizeof(tile##_t) * (count) >= 4) \
        start_copy<sizeof(tile##_t) * (count)>((tile) + (place), (buffer) + (offset), valid); \
    else STAGE_NOW(tile, place, buffer, offset, count, valid); } while (0)
#define END_BATCH() asm volatile("cp.async.commit_group;")
#define AWAIT_BATCHES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))

// The entry point would wait for the kernel before at once. This one first does all that it can without its inputs.
FUNCTION void await_inputs() { PROLOGUE }
#undef PROLOGUE
#define PROLOGUE

#else

#define STAGE STAGE_NOW
#define END_BATCH()
#define AWAIT_BATCHES(pending)
#define PREFETCH(pointer)
#define await_inputs()

#endif
