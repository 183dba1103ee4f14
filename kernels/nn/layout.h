// Addressing. A layout called `name` is the lists `name_sizes` and `name_strides`, outermost axis first.

// Declares `result`: the offset of position `flat`, counted in row-major order over a layout.
#define OFFSET(result, name, flat) \
    const Index result##_sizes_[] = {name##_sizes}, result##_strides_[] = {name##_strides}; \
    const Index result = offset_of(flat, name##_rank, result##_sizes_, result##_strides_)

// Reads VECTOR elements that lie `buffer_step` apart. `buffer_whole` says that one aligned access will do.
#define GATHER(buffer, offset, values) do { \
    if (buffer##_whole) LOAD_VECTOR(buffer, offset, VECTOR, values); \
    else EACH(g_, VECTOR) (values)[g_] = LOAD(buffer, (offset) + g_ * buffer##_step); } while (0)
