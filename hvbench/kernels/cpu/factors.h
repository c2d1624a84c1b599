// A dense layer's gradient from its two factors: the sum over the examples of their inputs times their errors.
#pragma once

#include "numbers.h"

namespace hvbench {

// Makes the gradient a few rows at a time, so that it can be used while it is in the cache.
// Each value is one chain of fused multiply-adds in the examples' order, so all CPUs get the same bits.
class FactorProduct {
 public:
  // The sums of a tile must fit into the vector registers: 32 with AVX-512, and otherwise 16.
  static constexpr int kRows = 6, kVectors = kLanes == 16 ? 4 : 2, kPanelWidth = kVectors * kLanes;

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
  template <class Use>
  void each_piece(int64_t first_block, int64_t end_block, Use use) const {
    Floats block_inputs(examples_ * kRows), tile(kRows * kPanelWidth);
    for (int64_t block = first_block; block < end_block; ++block) {
      const int64_t first_row = block * kRows;
      const int rows = std::min<int64_t>(kRows, rows_ - first_row);
      for (int64_t example = 0; example < examples_; ++example)
        std::copy_n(inputs_ + example * rows_ + first_row, rows, block_inputs.data() + example * kRows);
      for (int64_t first = 0; first < columns_; first += kPanelWidth) {
        multiply(block_inputs.data(), panels_.data() + first * examples_, tile.data());
        const int64_t width = std::min<int64_t>(kPanelWidth, columns_ - first);
        for (int row = 0; row < rows; ++row)
          use((first_row + row) * columns_ + first, tile.data() + row * kPanelWidth, width);
      }
    }
  }

 private:
  void multiply(const float* inputs, const float* panel, float* tile) const {
    Lanes sums[kRows][kVectors] = {};
    for (int64_t example = 0; example < examples_; ++example) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
        for (int vector = 0; vector < kVectors; ++vector)
          sums[row][vector] += inputs[example * kRows + row] * lanes_at(panel + example * kPanelWidth + vector * kLanes);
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
