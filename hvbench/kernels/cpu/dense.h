// A dense layer's forward product. For a small batch, a library takes longer to repack the weights than to multiply.
// This reads them where they lie, and fetches the next rows while it multiplies.
#pragma once

#include "numbers.h"

namespace hvbench {

// The result is made in blocks, whose sums stay in the cache while all the weights' rows pass by.
class ForwardProduct {
 public:
  ForwardProduct(const float* inputs, const float* weights, int64_t examples, int64_t rows, int64_t columns)
      : inputs_(inputs), weights_(weights), examples_(examples), rows_(rows), columns_(columns) {}

  // Threads share the columns, by panels.
  int64_t panels() const { return (columns_ + kPanelWidth - 1) / kPanelWidth; }
  int64_t cycles_per_panel() const { return examples_ * rows_ * kVectors; }

  // `results` is [examples, columns].
  void write(int64_t first_panel, int64_t end_panel, float* results) const {
    const int64_t end_column = std::min(end_panel * kPanelWidth, columns_);
    for (int64_t example = 0; example < examples_; example += kBlockExamples)
      for (int64_t column = first_panel * kPanelWidth; column < end_column; column += kBlockWidth) {
        const int height = std::min<int64_t>(kBlockExamples, examples_ - example);
        const int width = std::min<int64_t>(kBlockWidth, end_column - column);
        write_block(inputs_ + example * rows_, weights_ + column, height, width, results + example * columns_ + column);
      }
  }

 private:
  // The sums of a tile must fit into the vector registers: 32 with AVX-512, and otherwise 16.
  static constexpr int kTileExamples = 5, kVectors = kLanes == 16 ? 4 : 2, kPanelWidth = kVectors * kLanes;
  static constexpr int kBlockExamples = 100, kBlockWidth = 1024, kDepth = 32;

  void write_block(const float* inputs, const float* weights, int height, int width, float* results) const {
    const int tiles = (height + kTileExamples - 1) / kTileExamples;
    // A cache line more than is needed, or all rows would compete for one set of the cache.
    const int stride = round_up(width, kPanelWidth) + kFloatsPerLine;
    Floats sums(tiles * kTileExamples * stride), slice(tiles * kTileExamples * kDepth), panel(kDepth * kPanelWidth);
    const int lines_per_tile = kDepth * kPanelWidth / kFloatsPerLine / tiles + 1;
    for (int64_t row = 0; row < rows_; row += kDepth) {
      const int depth = std::min<int64_t>(kDepth, rows_ - row);
      const int next_depth = std::min<int64_t>(kDepth, rows_ - row - depth);
      Fetcher next_weights(weights + (row + depth) * columns_, columns_, next_depth, width);
      for (int n = 0; n < height; ++n) copy_row(inputs + n * rows_ + row, depth, &slice[n * kDepth]);
      for (int column = 0; column < width; column += kPanelWidth) {
        const int panel_width = std::min(kPanelWidth, width - column);
        for (int n = 0; n < depth; ++n)
          copy_row(weights + (row + n) * columns_ + column, panel_width, &panel[n * kPanelWidth]);
        for (int n = 0; n < height; n += kTileExamples) {
          next_weights.fetch(lines_per_tile);
          add_tile(&slice[n * kDepth], panel.data(), depth, &sums[n * stride + column], stride);
        }
      }
    }
    for (int n = 0; n < height; ++n) copy_row(&sums[n * stride], width, results + n * columns_);
  }

  static void add_tile(const float* inputs, const float* panel, int depth, float* tile, int stride) {
    Lanes sums[kTileExamples][kVectors] = {};
    for (int row = 0; row < depth; ++row)
#pragma GCC unroll 5
      for (int n = 0; n < kTileExamples; ++n)
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[n][v] += inputs[n * kDepth + row] * lanes_at(panel + row * kPanelWidth + v * kLanes);
#pragma GCC unroll 5
    for (int n = 0; n < kTileExamples; ++n)
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) lanes_at(tile + n * stride + v * kLanes) += sums[n][v];
  }

  const float *inputs_, *weights_;
  int64_t examples_, rows_, columns_;
};

}  // namespace hvbench
