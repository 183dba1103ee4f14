// The self-test of a driver: y = max(x, x reversed within its threadgroup's row).
// One thread writes one element, from a value that another thread left in threadgroup memory.

KERNEL {
    const real own = LOAD(x, at.x);
    row[at.lane] = own;
    BARRIER();
    STORE(y, at.x, max_real(own, row[THREADS - 1 - at.lane]));
}
