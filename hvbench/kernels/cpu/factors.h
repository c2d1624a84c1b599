// Products with the errors of a dense layer's outputs: the gradient of its weights, and that of its inputs.
// After ReLU and dropout about four errors in five are 0, so both visit only the others.
#pragma once

#include <initializer_list>

#include "numbers.h"
#include "transpose.h"

namespace hvbench {

// Both products work on a strip of this many of the weight's rows at a time, whose sums fit into the vector registers.
constexpr int kStripRows = 64;

// The values of a matrix that are not 0, line by line. A line is a row or a column, as the strides say.
class NonZeros {
 public:
  NonZeros(const float* matrix, int64_t lines, int64_t line_stride, int64_t length, int64_t stride)
      : terms_(std::count_if(matrix, matrix + lines * length, [](float value) { return value != 0; }) + 1),
        starts_(lines + 1) {
    int64_t count = 0;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t place = 0; place < length; ++place) {
        const float value = matrix[line * line_stride + place * stride];
        terms_[count] = {value, static_cast<int32_t>(place)};
        count += value != 0;
      }
      starts_[line + 1] = count;
    }
  }

  int64_t count() const { return starts_.back(); }

  // Multiplies one line by `strip`, which is [the line's length, kStripRows].
  // Each sum is one chain of fused multiply-adds in the line's order, so all CPUs get the same bits.
  void multiply(int64_t line, const float* strip, float* results) const {
    constexpr int kVectors = kStripRows / kLanes;
    Lanes sums[kVectors] = {};
    for (int64_t n = starts_[line]; n < starts_[line + 1]; ++n) {
      const float* values = strip + int64_t{terms_[n].place} * kStripRows;
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[v] += terms_[n].value * lanes_at(values + v * kLanes);
    }
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) lanes_at(results + v * kLanes) = sums[v];
  }

 private:
  struct Term {
    float value;
    int32_t place;
  };

  std::vector<Term> terms_;
  std::vector<int64_t> starts_;
};

// The weights' gradient: the sum over the examples of their inputs times their errors.
// It is made a strip at a time, so that it can be used while it is in the cache.
class FactorProduct {
 public:
  // Matrices of the gradient's shape.
  using Matrices = std::initializer_list<const float*>;

  FactorProduct(const float* inputs, const float* errors, int64_t examples, int64_t rows, int64_t columns)
      : inputs_(inputs),
        examples_(examples),
        rows_(rows),
        columns_(columns),
        errors_(errors, columns, 1, examples, columns) {}

  int64_t strips() const { return (rows_ + kStripRows - 1) / kStripRows; }
  int64_t cycles_per_strip() const { return kStripRows * (errors_.count() / kLanes + columns_); }

  // Calls `use(start, values, count)` with each piece of the gradient in these strips.
  // While it multiplies, it fetches the strip's rows of `touches`, the matrices that `use` works on.
  template <class Use>
  void each_piece(int64_t first_strip, int64_t end_strip, Matrices touches, Use use) const {
    Floats strip(examples_ * kStripRows), pieces(kStripRows * kPieceStride), turned(kLanes * kStripRows);
    for (int64_t row = first_strip * kStripRows; row < end_strip * kStripRows; row += kStripRows) {
      const int height = std::min<int64_t>(kStripRows, rows_ - row);
      for (int64_t example = 0; example < examples_; ++example)
        copy_row(inputs_ + example * rows_ + row, height, &strip[example * kStripRows]);
      for (int64_t first = 0; first < columns_; first += kPieceWidth) {
        const int width = std::min<int64_t>(kPieceWidth, columns_ - first);
        std::vector<Fetcher> fetchers;
        for (const float* matrix : touches)
          fetchers.emplace_back(matrix + row * columns_ + first, columns_, height, width);
        for (int column = 0; column < width; column += kLanes) {
          const int count = std::min(kLanes, width - column);
          for (int n = 0; n < count; ++n) {
            for (Fetcher& fetcher : fetchers) fetcher.fetch(kStripRows / kFloatsPerLine);
            errors_.multiply(first + column + n, strip.data(), &turned[n * kStripRows]);
          }
          transpose(turned.data(), kStripRows, kLanes, kStripRows, &pieces[column], kPieceStride);
        }
        for (int n = 0; n < height; ++n) use((row + n) * columns_ + first, &pieces[n * kPieceStride], width);
      }
    }
  }

 private:
  // Pieces lie a cache line further apart than they are wide, or they would all compete for one set of the cache.
  static constexpr int kPieceWidth = 1024, kPieceStride = kPieceWidth + kFloatsPerLine;

  const float* inputs_;
  int64_t examples_, rows_, columns_;
  // By column.
  NonZeros errors_;
};

// The inputs' gradient: the errors times the transposed weights.
class BackwardProduct {
 public:
  BackwardProduct(const float* errors, const float* weights, int64_t examples, int64_t rows, int64_t columns)
      : weights_(weights),
        examples_(examples),
        rows_(rows),
        columns_(columns),
        errors_(errors, examples, columns, columns, 1) {}

  int64_t strips() const { return (rows_ + kStripRows - 1) / kStripRows; }
  int64_t cycles_per_strip() const { return kStripRows * (errors_.count() / kLanes + columns_); }

  // `results` is [examples, rows].
  void write(int64_t first_strip, int64_t end_strip, float* results) const {
    Floats strip(columns_ * kStripRows), sums(kStripRows);
    for (int64_t row = first_strip * kStripRows; row < end_strip * kStripRows; row += kStripRows) {
      const int height = std::min<int64_t>(kStripRows, rows_ - row);
      transpose(weights_ + row * columns_, columns_, height, columns_, strip.data(), kStripRows);
      for (int64_t example = 0; example < examples_; ++example) {
        errors_.multiply(example, strip.data(), sums.data());
        copy_row(sums.data(), height, results + example * rows_ + row);
      }
    }
  }

 private:
  const float* weights_;
  int64_t examples_, rows_, columns_;
  // By example.
  NonZeros errors_;
};

}  // namespace hvbench
