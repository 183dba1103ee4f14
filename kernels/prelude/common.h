// The part of the dialect that is the same on every API. It follows the API's own prelude.

typedef u16 f16;  // storage only: LOAD and STORE convert it
typedef float f32;
#ifdef HAS_F64
typedef double f64;
#endif
typedef REAL real;

#if WIDE
typedef i64 Index;
typedef u64 Count;
#else
typedef i32 Index;
typedef u32 Count;
#endif

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define UNROLL _Pragma("unroll")
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(v, low, high) LESSER(GREATER(v, low), high)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// ---- Where a thread is

typedef struct {
    Index x, y, z;     // in the grid
    Index gx, gy, gz;  // of its threadgroup among the others
    int lx, ly, lz;    // within its threadgroup
    int lane;          // within its threadgroup, counted flat
    bool inside;       // false for the spare threads of a threadgroup that overhangs the grid
} Thread;

FUNCTION Thread locate(u32 group, u32 lane, Index grid_x, Index grid_y, Index grid_z) {
    const u32 across = (u32)CEIL_DIV(grid_x, TILE_X), down = (u32)CEIL_DIV(grid_y, TILE_Y);
    Thread at;
    at.lane = (int)lane;
    at.lx = (int)(TILE_X == THREADS ? lane : lane % TILE_X);
    at.ly = (int)(TILE_Z == 1 ? lane / TILE_X : lane / TILE_X % TILE_Y) * (TILE_Y > 1);
    at.lz = (int)(lane / (TILE_X * TILE_Y)) * (TILE_Z > 1);
    at.gx = (Index)(group % across);
    at.gy = (Index)(group / across % down);
    at.gz = (Index)(group / across / down);
    at.x = at.gx * TILE_X + at.lx;
    at.y = at.gy * TILE_Y + at.ly;
    at.z = at.gz * TILE_Z + at.lz;
    at.inside = at.x < grid_x && at.y < grid_y && at.z < grid_z;
    return at;
}

// The offset of element number `flat`, counted in row-major order, of a view with these sizes and strides.
FUNCTION Index offset_of(Index flat, int rank, PRIVATE const Index *sizes, PRIVATE const Index *strides) {
    Count left = (Count)flat;
    Index offset = 0;
    UNROLL for (int axis = rank - 1; axis > 0; axis--) {
        offset += (Index)(left % (Count)sizes[axis]) * strides[axis];
        left /= (Count)sizes[axis];
    }
    return offset + (Index)left * strides[0];
}

// ---- Memory. `buffer` is the name of a buffer or threadgroup array, and offsets count its elements.

#define IS_HALF_f16 1
#define IS_HALF_f32 0
#define IS_HALF_f64 0
#define IS_HALF_i8 0
#define IS_HALF_u8 0
#define IS_HALF_i16 0
#define IS_HALF_u16 0
#define IS_HALF_i32 0
#define IS_HALF_u32 0
#define IS_HALF_i64 0
#define IS_HALF_u64 0
#define WIDEN_0(v) (v)
#define WIDEN_1(v) half_to_float(v)
#define NARROW_0(type, v) ((type)(v))
#define NARROW_1(type, v) float_to_half((float)(v))
#define WIDEN(type, v) PASTE(WIDEN_, PASTE(IS_HALF_, type))(v)
#define NARROW(type, v) PASTE(NARROW_, PASTE(IS_HALF_, type))(type, v)

#define LOAD(buffer, offset) WIDEN(buffer##_t, (buffer)[offset])
#define STORE(buffer, offset, value) ((buffer)[offset] = NARROW(buffer##_t, value))

// `count` is a power of two, and the address is a multiple of the vector's bytes or of 16.
#define LOAD_VECTOR(buffer, offset, count, values) do { \
    buffer##_t cells_[count]; \
    READ_CELLS(buffer##_space, buffer##_t, count, cells_, (buffer) + (offset)) \
    EACH(v_, count) (values)[v_] = WIDEN(buffer##_t, cells_[v_]); } while (0)
#define STORE_VECTOR(buffer, offset, count, values) do { \
    buffer##_t cells_[count]; \
    EACH(v_, count) cells_[v_] = NARROW(buffer##_t, (values)[v_]); \
    WRITE_CELLS(buffer##_space, buffer##_t, count, (buffer) + (offset), cells_) } while (0)

// ---- Arithmetic that keeps NaN and inf. A prelude that defines HAS_X brings its own X.

#ifndef INF
#define INF bits_to_float(0x7f800000u)
#define NOT_A_NUMBER bits_to_float(0x7fc00000u)
#endif

#define IEEE_COMPARE(T) \
    FUNCTION bool is_nan_##T(T v) { return v != v; } \
    FUNCTION bool less_##T(T a, T b) { return a < b; }
#define IEEE_MAX(T) \
    FUNCTION T max_##T(T a, T b) { return less_##T(a, b) || is_nan_##T(b) ? b : a; } \
    FUNCTION T min_##T(T a, T b) { return less_##T(b, a) || is_nan_##T(b) ? b : a; }
#define IEEE_MATH(T) \
    FUNCTION T div_##T(T a, T b) { return a / b; } \
    FUNCTION T sqrt_##T(T v) { return sqrt(v); } \
    FUNCTION T exp_##T(T v) { return exp(v); } \
    FUNCTION T log_##T(T v) { return log(v); } \
    FUNCTION T pow_##T(T a, T b) { return pow(a, b); } \
    FUNCTION T tanh_##T(T v) { return tanh(v); } \
    FUNCTION T erf_##T(T v) { return erf(v); }

#ifndef HAS_COMPARE_F32
IEEE_COMPARE(f32)
#endif
#ifndef HAS_MAX_F32
IEEE_MAX(f32)
#endif
#ifndef HAS_MATH_F32
IEEE_MATH(f32)
#endif
#ifdef HAS_F64
IEEE_COMPARE(f64)
IEEE_MAX(f64)
IEEE_MATH(f64)
#endif

#ifndef HAS_ROUGH_RECIPROCAL
#define rough_reciprocal(v) (1 / (v))
#endif

#define is_nan PASTE(is_nan_, REAL)
#define less_real PASTE(less_, REAL)
#define max_real PASTE(max_, REAL)
#define min_real PASTE(min_, REAL)
#define div_real PASTE(div_, REAL)
#define sqrt_real PASTE(sqrt_, REAL)
#define exp_real PASTE(exp_, REAL)
#define log_real PASTE(log_, REAL)
#define pow_real PASTE(pow_, REAL)
#define tanh_real PASTE(tanh_, REAL)
#define erf_real PASTE(erf_, REAL)
