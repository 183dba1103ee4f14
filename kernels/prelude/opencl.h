// The dialect on OpenCL C 1.2. It needs no cl_khr_fp16.

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64 1
#endif

#define FUNCTION static inline __attribute__((always_inline))
#define DEVICE __global
#define SHARED __local
#define PRIVATE __private
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

#define ENTRY __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define BUFFER(type, name, position) __global type *restrict name##_base, long name##_offset
#define AFTER_BUFFERS(count)
#define BOUND(type, name, position) (__global type *)((__global char *)name##_base + name##_offset)
#define SHARED_ARRAY(type, name, count) __local type name[count] __attribute__((aligned(16)))
#define PROLOGUE
#define GROUP_ID get_group_id(0)
#define LANE_ID get_local_id(0)

// vloadn promises only the alignment of one element, so GPUs split it. An aligned struct moves in one piece.
#define CELLS(type, count) \
    struct __attribute__((aligned(sizeof(type) * (count) < 16 ? sizeof(type) * (count) : 16))) { type cell[count]; }
#define READ_CELLS(space, type, count, cells, from) { \
    typedef CELLS(type, count) Cells; \
    const Cells whole_ = *(space const Cells *)(from); \
    UNROLL for (int c_ = 0; c_ < (count); c_++) (cells)[c_] = whole_.cell[c_]; }
#define WRITE_CELLS(space, type, count, to, cells) { \
    typedef CELLS(type, count) Cells; \
    Cells whole_; \
    UNROLL for (int c_ = 0; c_ < (count); c_++) whole_.cell[c_] = (cells)[c_]; \
    *(space Cells *)(to) = whole_; }

FUNCTION float half_to_float(u16 bits) { return vload_half(0, (__private const half *)&bits); }
FUNCTION u16 float_to_half(float v) { u16 bits; vstore_half_rte(v, 0, (__private half *)&bits); return bits; }
FUNCTION u32 float_to_bits(float v) { return as_uint(v); }
FUNCTION float bits_to_float(u32 bits) { return as_float(bits); }

#define atomic_max_u32 atomic_max
