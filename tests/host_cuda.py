"""Runs generated CUDA C++ on the host, one thread after another, for kernels with no barriers.

It checks the emitter's text with a real C++ compiler. It says nothing about a GPU.
"""

import ctypes
import re
import subprocess
from itertools import product

_SHIM = """
#include <math.h>
#include <string.h>
#include <algorithm>
#include <limits>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __align__(n) alignas(n)
struct Index { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
struct alignas(8) uint2 { unsigned v[2]; };
struct alignas(16) uint4 { unsigned v[4]; };
typedef uint2 float2;
typedef uint4 float4;
struct half {
  _Float16 v;
  half() = default;
  template <class T> explicit half(T x) : v((_Float16)x) {}
  explicit operator float() const { return v; }
  half operator-() const { return half(-(float)v); }
};
#define ARITHMETIC(op) \\
  half operator op(half a, half b) { return half((float)a op (float)b); } \\
  void operator op##=(half& a, half b) { a = a op b; }
#define COMPARISON(op) bool operator op(half a, half b) { return (float)a op (float)b; }
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
// A GPU orders the two zeros, which C leaves open.
template <class T> T gpu_max(T a, T b)
{ return a > b || b != b || (a == b && !signbit(a)) ? a : b; }
template <class T> T gpu_min(T a, T b) { return -gpu_max(-a, -b); }
#define fmaxf gpu_max
#define fminf gpu_min
#define fmax gpu_max
#define fmin gpu_min
half __hfma(half a, half b, half c) { return half((double)a.v * (double)b.v + (double)c.v); }
half __hmax(half a, half b) { return half(gpu_max((float)a, (float)b)); }
half __hmin(half a, half b) { return half(gpu_min((float)a, (float)b)); }
int atomicAdd(int* at, int by) { return (*at += by) - by; }
float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }
template <class... P, size_t... I>
void apply(void (*kernel)(P...), void** args, std::index_sequence<I...>)
{ kernel(*(P*)args[I]...); }
template <class... P>
void apply(void (*kernel)(P...), void** args)
{ apply(kernel, args, std::index_sequence_for<P...>()); }
// On a GPU, conversion to an integer saturates.
template <class T, class V> T saturated(V x) {
  using L = std::numeric_limits<T>;
  if (x != x) return sizeof(T) == 8 || sizeof(V) == 8 ? (T)1 << (8 * sizeof(T) - 1) : 0;
  return x <= (V)L::min() ? L::min() : x >= (V)L::max() ? L::max() : (T)x;
}
#define CONVERSIONS(name, T) \\
  T __float2##name##_rz(float x) { return saturated<T>(x); } \\
  T __double2##name##_rz(double x) { return saturated<T>(x); }
CONVERSIONS(int, int) CONVERSIONS(uint, unsigned)
CONVERSIONS(ll, long long) CONVERSIONS(ull, unsigned long long)
"""


class HostModule:
    def __init__(self, source, folder):
        source = re.sub(r"#include <cuda.*", "", source)
        for name in re.findall(r"__global__ void.*\n(\w+)\(", source):
            source += f'extern "C" void call_{name}(void** args) {{ apply({name}, args); }}\n'
        (folder / "kernel.cpp").write_text(_SHIM + source)
        flags = "-std=c++17 -shared -fPIC -w -fwrapv -ffp-contract=off -fno-strict-aliasing"
        subprocess.run(
            ["c++", *flags.split(), "kernel.cpp", "-o", "kernel.so"], cwd=folder, check=True
        )
        self.library = ctypes.CDLL(str(folder / "kernel.so"))

    def get_function(self, name):
        def set_register(register, values):
            (ctypes.c_uint * 3).in_dll(self.library, register)[:] = values

        def launch(grid, block, pointers):
            set_register("gridDim", grid)
            set_register("blockDim", block)
            for position in product(*map(range, grid + block)):
                set_register("blockIdx", position[:3])
                set_register("threadIdx", position[3:])
                getattr(self.library, f"call_{name}")(ctypes.c_void_p(pointers))

        return launch
