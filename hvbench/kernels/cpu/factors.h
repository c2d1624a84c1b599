// A dense layer's gradient from its two factors: the sum over the examples of their inputs times their errors.
#pragma once

#include <initializer_list>

#include "numbers.h"

namespace hvbench {

// Makes the gradient a few rows at a time, so that it can be used while it is in the cache.
// Each value is one chain of fused multiply-adds in the examples' order, so all CPUs get the same bits.
class FactorProduct {
 public:
  // The sums of a tile must fit into the vector registers: 32 with AVX-512, and otherwise 16.
  static constexpr int kRows = 6, kVectors = kLanes == 16 ? 4 : 2, kPanelWidth = kVectors * kLanes;
  static constexpr int kValuesPerCacheLine = 16, kLinesPerTile = kRows * kPanelWidth / kValuesPerCacheLine;
  // Matrices of the gradient's shape.
  using Matrices = std::initializer_list<const float*>;

  FactorProduct(const float* inputs, const float* errors, int64_t examples, int64_t rows, int64_t columns)
      : inputs_(inputs),
        examples_(examples),
        rows_(rows),
        columns_(columns),
        padded_columns_(round_up(columns, kPanelWidth)),
        panels_(examples * padded_columns_) {
    for (int64_t first = 0; first < columns; first += kPanelWidth) {
      const int width = std::min<int64_t>(kPanelWidth, columns - first);
      for (int64_t example = 0; example < examples; ++example)
        copy_row(errors + example * columns + first, width, panels_.data() + first * examples + example * kPanelWidth);
    }
  }

  int64_t blocks() const { return (rows_ + kRows - 1) / kRows; }
  int64_t cycles_per_block() const { return kRows * columns_ * (examples_ / kLanes + 1); }

  // Calls `use(start, values, count)` with each piece of the gradient in these blocks of rows.
  // Meanwhile it fetches the next block's rows of `touches`, the matrices that `use` works on.
  template <class Use>
  void each_piece(int64_t first_block, int64_t end_block, Matrices touches, Use use) const {
    Floats block_inputs(examples_ * kRows), tile(kRows * kPanelWidth);
    for (int64_t block = first_block; block < end_block; ++block) {
      const int64_t first_row = block * kRows;
      const int rows = std::min<int64_t>(kRows, rows_ - first_row);
      for (int64_t example = 0; example < examples_; ++example)
        std::copy_n(inputs_ + example * rows_ + first_row, rows, block_inputs.data() + example * kRows);
      for (int64_t first = 0; first < columns_; first += kPanelWidth) {
        const int64_t ahead = (first_row + kRows) * columns_ + first * kRows;
        multiply(block_inputs.data(), panels_.data() + first * examples_, tile.data(), touches, ahead);
        const int64_t width = std::min<int64_t>(kPanelWidth, columns_ - first);
        for (int row = 0; row < rows; ++row)
          use((first_row + row) * columns_ + first, tile.data() + row * kPanelWidth, width);
      }
    }
  }

 private:
  // A tile's worth of each of `fetched` is asked for from `ahead` on, a line at a time: all at once would stall.
  void multiply(const float* inputs, const float* panel, float* tile, Matrices fetched, int64_t ahead) const {
    Lanes sums[kRows][kVectors] = {};
    int64_t example = 0;
    for (int line = 0; line < kLinesPerTile; ++line) {
      const int64_t place = std::min(ahead + line * kValuesPerCacheLine, rows_ * columns_ - 1);
      for (const float* matrix : fetched) __builtin_prefetch(matrix + place, /*rw=*/1, /*locality=*/2);
      for (const int64_t end = (line + 1) * examples_ / kLinesPerTile; example < end; ++example) {
        const float* errors = panel + example * kPanelWidth;
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
          for (int vector = 0; vector < kVectors; ++vector)
            sums[row][vector] += inputs[example * kRows + row] * lanes_at(errors + vector * kLanes);
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector)
        lanes_at(tile + row * kPanelWidth + vector * kLanes) = sums[row][vector];
  }

  const float* inputs_;
  int64_t examples_, rows_, columns_, padded_columns_;
  // The errors, cut into panels of kPanelWidth columns. Each panel holds all examples, one after the other.
  Floats panels_;
};

}  // namespace hvbench
