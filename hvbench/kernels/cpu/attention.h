// Attention of one head over one sentence, read from and written to packed rows, so that no padding exists.
#pragma once

#include "numbers.h"
#include "transpose.h"

namespace hvbench {

// As in stock.py: how far apart the masks of two queries' weights are.
constexpr uint32_t kMaskStride = 4096;

template <class T>
struct Block {
  T* start;
  int64_t stride;
  int rows, columns;
};

// A small float matrix with room around it up to whole vectors, so that no product has a remainder.
// That room holds leftovers, which reach only the room of other tiles.
class Tile {
 public:
  float* operator[](int row) { return &values_[size_t(row) * stride_]; }
  int stride() const { return stride_; }

  template <class T>
  void read(Block<const T> from) {
    resize(from.rows, from.columns);
    for (int r = 0; r < from.rows; ++r) copy_row(from.start + r * from.stride, from.columns, (*this)[r]);
  }

  template <class T>
  void write(Block<T> to) {
    for (int r = 0; r < to.rows; ++r) copy_row((*this)[r], to.columns, to.start + r * to.stride);
  }

  void transpose(const Tile& from) {
    resize(from.columns_, from.rows_);
    // With the room, there are only whole squares.
    hvbench::transpose(from.values_.data(), from.stride_, stride_, from.stride_, values_.data(), stride_);
  }

  void multiply(const Tile& left, const Tile& right, bool left_transposed = false) {
    constexpr int kRows = std::min(kLanes, 8);
    resize(left_transposed ? left.columns_ : left.rows_, right.columns_);
    const int64_t row_step = left_transposed ? 1 : left.stride_, inner_step = left_transposed ? left.stride_ : 1;
    const int64_t stride = stride_, rows = rows_, inner_count = right.rows_;
    for (int64_t row = 0; row < rows; row += kRows)
      for (int64_t column = 0; column < stride; column += kLanes) {
        const float *lefts = left.values_.data() + row * row_step, *rights = right.values_.data() + column;
        Lanes sums[kRows] = {};
        for (int64_t inner = 0; inner < inner_count; ++inner, lefts += inner_step, rights += stride)
#pragma GCC unroll 8
          for (int r = 0; r < kRows; ++r) sums[r] += lefts[r * row_step] * lanes_at(rights);
        float* results = values_.data() + row * stride + column;
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) lanes_at(results + r * stride) = sums[r];
      }
  }

 private:
  void resize(int rows, int columns) {
    rows_ = rows, columns_ = columns, stride_ = round_up(columns, kLanes);
    values_.reserve(round_up(rows, kLanes) * stride_);
  }

  Floats values_;
  int rows_ = 0, columns_ = 0, stride_ = 0;
};

template <class T>
struct Head {
  Block<const T> queries, keys, values;
  bool causal;
  Mask mask;
  uint32_t first_in_mask, mask_step;  // Of the first query's weights, and from one query to the next.

  float scale() const { return 1 / std::sqrt(static_cast<float>(queries.columns)); }
};

// One for each thread, which keeps its memory from head to head.
// Weights are [keys, queries], so that a softmax over keys works on a vector of queries at once.
class Attention {
 public:
  template <class T>
  void forward(const Head<T>& head, Block<T> result) {
    weigh(head);
    drop(head, weights_);
    write_product(weights_, values_, true, result);
  }

  template <class T>
  void backward(const Head<T>& head, Block<const T> upstream, Block<T> d_queries, Block<T> d_keys, Block<T> d_values) {
    weigh(head);
    upstream_.read(upstream);
    transposed_.transpose(upstream_);
    slopes_.multiply(values_, transposed_);
    drop(head, slopes_);
    const float scale = head.scale();
    for (int first = 0; first < weights_.stride(); first += kLanes) {
      Lanes mean = {};
      for (int key = 0; key < head.keys.rows; ++key)
        mean += lanes_at(weights_[key] + first) * lanes_at(slopes_[key] + first);
      for (int key = 0; key < head.keys.rows; ++key) {
        Lanes& slopes = lanes_at(slopes_[key] + first);
        slopes = lanes_at(weights_[key] + first) * (slopes - mean) * scale;
      }
    }
    drop(head, weights_);
    write_product(weights_, upstream_, false, d_values);
    write_product(slopes_, queries_, false, d_keys);
    write_product(slopes_, keys_, true, d_queries);
  }

 private:
  template <class T>
  void weigh(const Head<T>& head) {
    queries_.read(head.queries);
    keys_.read(head.keys);
    values_.read(head.values);
    transposed_.transpose(queries_);
    weights_.multiply(keys_, transposed_);
    const float scale = head.scale();
    for (int first = 0; first < weights_.stride(); first += kLanes) {
      Lanes largest = lanes_at(weights_[0] + first), total = {};
      for (int key = 1; key < head.keys.rows; ++key) {
        float* scores = weights_[key] + first;
        const int first_to_see = head.causal ? key - first : 0;
#pragma omp simd
        for (int i = 0; i < kLanes; ++i) scores[i] = i < first_to_see ? -INFINITY : scores[i];
        largest = lanes_at(scores) > largest ? lanes_at(scores) : largest;
      }
      for (int key = 0; key < head.keys.rows; ++key) {
        float* weights = weights_[key] + first;
        lanes_at(weights) = (lanes_at(weights) - largest) * scale;
#pragma omp simd
        for (int i = 0; i < kLanes; ++i) weights[i] = exp_of_negative(weights[i]);
        total += lanes_at(weights);
      }
      const Lanes inverse_total = 1 / total;
      for (int key = 0; key < head.keys.rows; ++key) lanes_at(weights_[key] + first) *= inverse_total;
    }
  }

  template <class T>
  static void drop(const Head<T>& head, Tile& tile) {
    const Mask mask = head.mask;
    const uint32_t step = head.mask_step;
    for (int key = 0; mask.threshold && key < head.keys.rows; ++key)
      for (int first = 0; first < tile.stride(); first += kLanes) {
        float* values = tile[key] + first;
        const uint32_t start = head.first_in_mask + first * step + key;
#pragma omp simd
        for (int i = 0; i < kLanes; ++i) values[i] *= mask[start + i * step];
      }
  }

  template <class T>
  void write_product(const Tile& left, const Tile& right, bool left_transposed, Block<T> result) {
    product_.multiply(left, right, left_transposed);
    product_.write(result);
  }

  Tile queries_, keys_, values_, upstream_, transposed_, weights_, slopes_, product_;
};

}  // namespace hvbench
