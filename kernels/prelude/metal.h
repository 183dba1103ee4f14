// The dialect on Metal 2.3. metalcompute forces fast math on, so all that depends on NaN or inf works on integer bits.
// The drivers put <metal_stdlib> before the launch's defines. Its names stay in their namespace, clear of a kernel's.

using metal::ceil;
using metal::fabs;
using metal::floor;
using metal::fma;

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define FUNCTION static inline __attribute__((always_inline))
#define DEVICE device
#define SHARED threadgroup
#define PRIVATE thread
#define BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)

// Under metalcompute this attribute is the only way to set the threadgroup size, and under 32 it would end the process.
#define ENTRY [[max_total_threads_per_threadgroup((THREADS + 31) / 32 * 32)]] kernel void
#define BUFFER(type, name, position) device type *name##_base [[buffer(position + 2)]]
#define AFTER_BUFFERS(count) , \
    constant i64 *offsets_ [[buffer(0)]], device u32 *ran_with_ [[buffer(1)]], \
    uint group_ [[threadgroup_position_in_grid]], uint lane_ [[thread_position_in_threadgroup]], \
    uint threads_ [[threads_per_threadgroup]]
#define BOUND(type, name, position) (device type *)((device char *)name##_base + offsets_[position])
#define SHARED_ARRAY(type, name, count) threadgroup type name[count] __attribute__((aligned(16)))
// A kernel tells the host the size that it really got, and does nothing at any size but its own.
#define PROLOGUE \
    if (group_ == 0 && lane_ == 0) *ran_with_ = threads_; \
    if (threads_ != THREADS) return;
// Groups past the last start the grid again, which is how metalcompute times work shorter than a launch.
#define GROUP_ID (group_ % ((u32)CEIL_DIV(GRID_X, TILE_X) * (u32)CEIL_DIV(GRID_Y, TILE_Y) * (u32)CEIL_DIV(GRID_Z, TILE_Z)))
#define LANE_ID lane_

// Metal's vectors have two to four elements and need the alignment of their size, which is promised up to 16 bytes.
#define PART(type, count) metal::vec<type, ((count) >= 4 && sizeof(type) <= 4 ? 4 : 2)>
#define EACH_CELL(type, count) \
    const int width_ = sizeof(PART(type, count)) / sizeof(type); \
    EACH(p_, (count) / width_)
#define READ_CELLS(space, type, count, cells, from) { \
    if ((count) == 1) (cells)[0] = *(from); \
    EACH_CELL(type, count) { \
        const PART(type, count) part_ = ((space const PART(type, count) *)(from))[p_]; \
        EACH(c_, width_) (cells)[p_ * width_ + c_] = part_[c_]; } }
#define WRITE_CELLS(space, type, count, to, cells) { \
    if ((count) == 1) *(to) = (cells)[0]; \
    EACH_CELL(type, count) { \
        PART(type, count) part_; \
        EACH(c_, width_) part_[c_] = (cells)[p_ * width_ + c_]; \
        ((space PART(type, count) *)(to))[p_] = part_; } }

FUNCTION float half_to_float(u16 bits) { return (float)as_type<half>(bits); }
FUNCTION u16 float_to_half(float v) { return as_type<u16>((half)v); }
FUNCTION u32 float_to_bits(float v) { return as_type<u32>(v); }
FUNCTION float bits_to_float(u32 bits) { return as_type<float>(bits); }

#define atomic_max_u32(pointer, value) \
    metal::atomic_fetch_max_explicit((device metal::atomic_uint *)(pointer), (u32)(value), metal::memory_order_relaxed)

// Fast math deletes any path on which it can see an inf or a NaN, so these two are hidden from it, at some cost.
#ifndef SAFE_MATH
FUNCTION float hidden(u32 bits) { volatile u32 cell = bits; return bits_to_float(cell); }
#define INF hidden(0x7f800000u)
#define NOT_A_NUMBER hidden(0x7fc00000u)
#endif

#define HAS_COMPARE_F32
FUNCTION bool is_nan_f32(float v) { return float_to_bits(v) << 1 > 0xff000000u; }
FUNCTION i32 order_of(float v) { const i32 bits = as_type<i32>(v); return bits < 0 ? -(bits & 0x7fffffff) : bits; }
FUNCTION bool less_f32(float a, float b) {
    const i32 low = order_of(a), high = order_of(b);
    return low >= -0x7f800000 && low < high && high <= 0x7f800000;
}

// As signed integers, floats keep their order unless both are negative. Only a negative NaN then needs a test.
FUNCTION u32 max_of_bits(u32 a, u32 b) {
    const i32 high = metal::max((i32)a, (i32)b), low = metal::min((i32)a, (i32)b);
    const u32 most_negative = metal::max(a, b);
    return most_negative > 0xff800000u ? most_negative : (u32)(high >= 0 ? high : low);
}

#define HAS_MAX_F32
FUNCTION float max_f32(float a, float b) { return bits_to_float(max_of_bits(float_to_bits(a), float_to_bits(b))); }
FUNCTION float min_f32(float a, float b) {
    const u32 sign = 0x80000000u;
    return bits_to_float(sign ^ max_of_bits(sign ^ float_to_bits(a), sign ^ float_to_bits(b)));
}

// The fast forms are undefined for much real data: tanh of a large value is NaN, and so is pow of a negative one.
#define HAS_MATH_F32
FUNCTION float div_f32(float a, float b) { return metal::precise::divide(a, b); }
FUNCTION float sqrt_f32(float v) { return metal::precise::sqrt(v); }
FUNCTION float exp_f32(float v) { return metal::precise::exp(v); }
FUNCTION float log_f32(float v) { return metal::precise::log(v); }
FUNCTION float pow_f32(float a, float b) { return metal::precise::pow(a, b); }
FUNCTION float tanh_f32(float v) { return metal::precise::tanh(v); }

// Metal has no erf. This is its Taylor series near 0, and further out Abramowitz and Stegun's formula 7.1.26.
FUNCTION float erf_f32(float v) {
    const u32 sign = float_to_bits(v) & 0x80000000u;
    const float size = min_f32(bits_to_float(float_to_bits(v) ^ sign), 5.0f), s = size * size;
    const float series = 1.0f + s * (-1.0f / 3 + s * (1.0f / 10 + s * (-1.0f / 42 + s * (1.0f / 216 - s / 1320))));
    const float t = 1.0f / (1.0f + 0.3275911f * size);
    const float tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    const float result = less_f32(size, 0.5f) ? 1.128379167f * size * series : 1.0f - tail * exp_f32(-s);
    return bits_to_float(float_to_bits(result) | sign);
}
