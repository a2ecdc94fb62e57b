#include "cpu/gemm/strips.h"

#include "cpu/gemm/strip_microkernel.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

void multiply_any(const gemm::StripProduct& product) {
  if (product.a_k_stride == 1) return multiply_strip<StripTiles<1, true>, StripTiles<2, true>>(product);
  multiply_strip<StripTiles<1, false>, StripTiles<2, false>>(product);
}

void multiply_pair(const gemm::StripProduct& first, const gemm::StripProduct& second) {
  unrolled<kFewRows>([&](auto i) ORTNORM_LAMBDA {
    if (first.m == i + 1) multiply_two_strips<i + 1>(first, second);
  });
}

// Up to a vector; the other lanes are zero.
template <class T>
ORTNORM_INLINE Floats read(const T* p, Index count) {
  if constexpr (sizeof(T) == 1) {
    Vector<T, kFloats> bytes{};
    count >= kFloats ? void(__builtin_memcpy(&bytes, p, kFloats)) : copy_short<T, kFloats / 2>(&bytes, p, count);
    return __builtin_convertvector(bytes, Vector<std::int32_t>) != 0 ? splat(1.0F) : Floats{};
  } else {
    return count >= kFloats ? load(p) : load_part(p, count);
  }
}

template <class T>
void pack_rows(const gemm::Matrix from, Floats factor, float* to, Index stride) {
  constexpr Index kRowsAhead = 8;
  const T* row = static_cast<const T*>(from.data);
  for (Index i = 0; i < from.rows; ++i, row += from.row_stride, to += stride) {
    Index j = 0;
    for (; j + kStrip <= from.columns; j += kStrip) {
      prefetch(row, kRowsAhead * from.row_stride + j);
      unrolled<2>([&](auto half) ORTNORM_LAMBDA {
        store(to + j + half * kFloats, read(row + j + half * kFloats, kFloats) * factor);
      });
    }
    for (; j < from.columns; j += kFloats) store(to + j, read(row + j, from.columns - j) * factor);
  }
}

template <class T>
void pack_columns(const gemm::Matrix from, Floats factor, float* to, Index stride) {
  for (Index j = 0; j < from.columns; j += kFloats) {
    for (Index i = 0; i < from.rows; i += kFloats) {
      const auto square = [&](Index rows, Index columns) ORTNORM_LAMBDA {
        const T* column = static_cast<const T*>(from.data) + j * from.column_stride + i;
        Floats held[kFloats];
        unrolled<kFloats>([&](auto lane) ORTNORM_LAMBDA {
          prefetch(column, (kFloats + lane) * from.column_stride);
          held[lane] = lane < columns ? read(column + lane * from.column_stride, rows) * factor : Floats{};
        });
        transpose(held);
        unrolled<kFloats>([&](auto row) ORTNORM_LAMBDA {
          if (row < rows) store(to + (i + row) * stride + j, held[row]);
        });
      };
      const bool whole = i + kFloats <= from.rows && j + kFloats <= from.columns;
      whole ? square(kFloats, kFloats) : square(from.rows - i, from.columns - j);
    }
  }
}

template <class T>
void pack_as(const gemm::Matrix& from, float factor, float* to, Index stride) {
  if (from.column_stride == 1) return pack_rows<T>(from, splat(factor), to, stride);
  if (from.row_stride == 1) return pack_columns<T>(from, splat(factor), to, stride);
  for (Index i = 0; i < from.rows; ++i) {
    store(to + i * stride + ((from.columns - 1) & -kFloats), Floats{});
    for (Index j = 0; j < from.columns; ++j) {
      const T* element = static_cast<const T*>(from.data) + i * from.row_stride + j * from.column_stride;
      to[i * stride + j] = read(element, 1)[0] * factor;
    }
  }
}

void pack_any(const gemm::Matrix& from, float factor, float* to, Index stride) {
  if (from.type == DType::kBool) return pack_as<std::uint8_t>(from, factor, to, stride);
  (from.type == DType::kFloat16 ? pack_as<Half> : pack_as<float>)(from, factor, to, stride);
}

template <class T>
void unpack_as(const float* strip, const float* scale, const void* addend, const gemm::MatrixOf<void*> to) {
  const auto write = [&](Index at, Index count, Floats value) ORTNORM_LAMBDA {
    if (addend != nullptr) value += read(static_cast<const T*>(addend) + at, count);
    T* const y = static_cast<T*>(to.data) + at;
    count >= kFloats ? store(y, value) : store_part(y, count, value);
  };
  if (to.column_stride == 1 && to.columns == kStrip) {
    const Floats low = scale != nullptr ? load(scale) : splat(1.0F);
    const Floats high = scale != nullptr ? load(scale + kFloats) : splat(1.0F);
    for (Index i = 0; i < to.rows; ++i) {
      write(i * to.row_stride, kFloats, load(strip + i * kStrip) * low);
      write(i * to.row_stride + kFloats, kFloats, load(strip + i * kStrip + kFloats) * high);
    }
    return;
  }
  for (Index j = 0; j < to.columns; j += kFloats) {
    const Floats factor = scale != nullptr ? load(scale + j) : splat(1.0F);
    const auto value = [&](Index i) ORTNORM_LAMBDA { return load(strip + i * kStrip + j) * factor; };
    const Index columns = least(to.columns - j, kFloats);
    if (to.column_stride == 1) {
      for (Index i = 0; i < to.rows; ++i) write(i * to.row_stride + j, columns, value(i));
    } else if (to.row_stride == 1) {
      for (Index i = 0; i < to.rows; i += kFloats) {
        Floats held[kFloats];
        unrolled<kFloats>([&](auto row) ORTNORM_LAMBDA { held[row] = value(least(i + row, to.rows - 1)); });
        transpose(held);
        if (columns == kFloats && i + kFloats <= to.rows) {
          unrolled<kFloats>([&](auto lane) ORTNORM_LAMBDA {
            const Index at = (j + lane) * to.column_stride + i;
            // The next strip's, which is written once it has been multiplied.
            prefetch_far(static_cast<const T*>(to.data), at + kStrip * to.column_stride);
            if (addend != nullptr) prefetch_far(static_cast<const T*>(addend), at + kStrip * to.column_stride);
            write(at, kFloats, held[lane]);
          });
          continue;
        }
        for (Index lane = 0; lane < columns; ++lane) write((j + lane) * to.column_stride + i, to.rows - i, held[lane]);
      }
    } else {
      for (Index i = 0; i < to.rows; ++i) {
        for (Index lane = 0; lane < columns; ++lane) {
          write(i * to.row_stride + (j + lane) * to.column_stride, 1, splat(value(i)[lane]));
        }
      }
    }
  }
}

void unpack_any(const float* strip, const float* scale, const void* addend, const gemm::MatrixOf<void*>& to) {
  (to.type == DType::kFloat16 ? unpack_as<Half> : unpack_as<float>)(strip, scale, addend, to);
}

constexpr gemm::StripKernels kStripKernels = {kStrip, multiply_any, multiply_pair, kFewRows, pack_any, unpack_any};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(gemm::StripKernels, kStripKernels)

}  // namespace ortnorm::cpu
