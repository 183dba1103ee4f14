// The dialect on CUDA. It includes no header, which keeps NVRTC quick.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define HAS_F64 1
#define FUNCTION static __device__ __forceinline__
#define DEVICE
#define SHARED
#define PRIVATE
#define BARRIER() __syncthreads()

// The threadgroups that must fit on one compute unit. Left unsaid, the compiler saves registers by issuing a thread's
// loads one after another, which can double the time of a small launch.
#ifndef RESIDENT_GROUPS
#define RESIDENT_GROUPS 1
#endif

// A CUDA pointer is a number, so the driver adds each offset to it before the launch.
#define ENTRY extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS)
#define BUFFER(type, name, position) type *name##_base
#define AFTER_BUFFERS(count)
#define BOUND(type, name, position) name##_base
#define SHARED_ARRAY(type, name, count) __shared__ __align__(16) type name[count]
#define GROUP_ID blockIdx.x
#define LANE_ID threadIdx.x

// From Hopper on, a graph starts a kernel while the one before it is ending, and the kernel waits here for its inputs.
// The buffers are not __restrict__, since that would let the compiler move their loads above the wait.
#if __CUDA_ARCH__ >= 900
#define PROLOGUE asm volatile("griddepcontrol.wait;" ::: "memory");
#else
#define PROLOGUE
#endif

template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Cells { T cell[N]; };

// The compiler splits some vector accesses to device memory into single words, so those are written out.
template <typename T, int N> FUNCTION void read_cells(T *cells, const void *from) {
    constexpr int bytes = sizeof(T) * N;
    union { Cells<T, N> all; u32 word[(bytes + 3) / 4]; } v;
    if (bytes < 8 || __isShared(from)) v.all = *(const Cells<T, N> *)from;
    else if constexpr (bytes == 8)
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.word[0]), "=r"(v.word[1]) : "l"(from));
    else _Pragma("unroll") for (int i = 0; i + 3 < bytes / 4; i += 4)
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.word[i]), "=r"(v.word[i + 1]), "=r"(v.word[i + 2]), "=r"(v.word[i + 3])
                     : "l"((const u32 *)from + i));
    _Pragma("unroll") for (int i = 0; i < N; i++) cells[i] = v.all.cell[i];
}

template <typename T, int N> FUNCTION void write_cells(void *to, const T *cells) {
    constexpr int bytes = sizeof(T) * N;
    union { Cells<T, N> all; u32 word[(bytes + 3) / 4]; } v;
    _Pragma("unroll") for (int i = 0; i < N; i++) v.all.cell[i] = cells[i];
    if (bytes < 8 || __isShared(to)) *(Cells<T, N> *)to = v.all;
    else if constexpr (bytes == 8)
        asm volatile("st.global.v2.u32 [%0], {%1, %2};" :: "l"(to), "r"(v.word[0]), "r"(v.word[1]));
    else _Pragma("unroll") for (int i = 0; i + 3 < bytes / 4; i += 4)
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                     :: "l"((u32 *)to + i), "r"(v.word[i]), "r"(v.word[i + 1]), "r"(v.word[i + 2]), "r"(v.word[i + 3]));
}

#define READ_CELLS(space, type, count, cells, from) { read_cells<type, count>(cells, from); }
#define WRITE_CELLS(space, type, count, to, cells) { write_cells<type, count>(to, cells); }

FUNCTION float half_to_float(u16 bits) { float v; asm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(bits)); return v; }
FUNCTION u16 float_to_half(float v) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(v)); return bits; }
FUNCTION u32 float_to_bits(float v) { return __float_as_uint(v); }
FUNCTION float bits_to_float(u32 bits) { return __uint_as_float(bits); }

#define HAS_ROUGH_RECIPROCAL
FUNCTION float rough_reciprocal(float v) { return __fdividef(1, v); }
FUNCTION double rough_reciprocal(double v) { return 1 / v; }

#define atomic_max_u32 atomicMax

#if __CUDA_ARCH__ >= 800
#define HAS_MAX_F32
FUNCTION float max_f32(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
FUNCTION float min_f32(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
// On the bits of one half, and of two at once.
FUNCTION u16 max_f16(u16 a, u16 b) { u16 v; asm("max.NaN.f16 %0, %1, %2;" : "=h"(v) : "h"(a), "h"(b)); return v; }
FUNCTION u32 max_f16x2(u32 a, u32 b) { u32 v; asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b)); return v; }
#endif
