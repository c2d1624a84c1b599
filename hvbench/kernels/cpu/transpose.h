// Transposes a matrix of floats, a square of vectors at a time.
#pragma once

#include <utility>

#include "numbers.h"

namespace hvbench {

// Half of the values of two vectors, from `kFirst` on, in turns. Compilers make a shuffle of it.
template <int kFirst, size_t... kLane>
inline Lanes interleaved(const Lanes& even, const Lanes& odd, std::index_sequence<kLane...>) {
  return Lanes{(kLane % 2 ? odd : even)[kFirst + kLane / 2]...};
}

// Interleaving the upper half of the rows with the lower half, log2(kLanes) times, transposes the square.
inline void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  constexpr int kHalf = kLanes / 2;
  constexpr auto lanes = std::make_index_sequence<kLanes>();
  Lanes rows[kLanes], mixed[kLanes];
#pragma GCC unroll 16
  for (int n = 0; n < kLanes; ++n) rows[n] = lanes_at(from + n * from_stride);
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
    for (int n = 0; n < kHalf; ++n) {
      mixed[2 * n] = interleaved<0>(rows[n], rows[kHalf + n], lanes);
      mixed[2 * n + 1] = interleaved<kHalf>(rows[n], rows[kHalf + n], lanes);
    }
#pragma GCC unroll 16
    for (int n = 0; n < kLanes; ++n) rows[n] = mixed[n];
  }
#pragma GCC unroll 16
  for (int n = 0; n < kLanes; ++n) lanes_at(to + n * to_stride) = rows[n];
}

// `from` is [rows, columns], and `to` is [columns, rows].
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  const int64_t whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (int64_t row = 0; row < whole_rows; row += kLanes)
    for (int64_t column = 0; column < whole_columns; column += kLanes)
      transpose_square(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
}

}  // namespace hvbench
