// Products with a few rows of a matrix, and Adam on the rows that a batch touched.
#pragma once

#include "rows.h"

namespace hvbench {

// One example's vector. Without `ids` it is dense.
struct Vector {
  const int32_t* ids;
  const float* values;
  int64_t length;

  int64_t id(int64_t entry) const { return ids ? ids[entry] : entry; }
};

// One for each example of a batch.
struct Vectors {
  std::vector<int64_t> starts;
  const int32_t* ids = nullptr;
  const float* values = nullptr;

  int64_t examples() const { return starts.size() - 1; }
  int64_t entries() const { return starts.back(); }
  Vector operator[](int64_t n) const {
    return {ids ? ids + starts[n] : nullptr, values ? values + starts[n] : nullptr, starts[n + 1] - starts[n]};
  }
};

// Rows lie anywhere in gigabytes, so each is asked for this many entries before its turn.
constexpr int kRowsAhead = 4, kMostFloatsAhead = 512;

inline void prefetch_row(const float* row, int64_t width) {
  for (int64_t i = 0; i < std::min<int64_t>(width, kMostFloatsAhead); i += kFloatsPerLine) __builtin_prefetch(row + i);
}

inline void add_scaled(const float* from, float factor, int64_t count, float* to) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = std::fma(factor, from[i], to[i]);
}

inline float dot(const float* left, const float* right, int64_t count) {
  Lanes sums[4] = {};  // Several, so that no addition waits for the one before.
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    for (int n = 0; n < 4; ++n) sums[n] += lanes_at(left + i + n * kLanes) * lanes_at(right + i + n * kLanes);
  for (; i + kLanes <= count; i += kLanes) sums[0] += lanes_at(left + i) * lanes_at(right + i);
  const Lanes all = sums[0] + sums[1] + (sums[2] + sums[3]);
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += all[lane];
  for (; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

// result[e] is row `rows.ids[e]` times `columns`.
inline void row_dots(const float* matrix, int64_t width, Vector rows, Vector columns, float* result) {
  for (int64_t entry = 0; entry < rows.length; ++entry) {
    const float* row = matrix + rows.ids[entry] * width;
    float sum = 0;
    if (columns.ids) {
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < columns.length; ++i) sum += row[columns.ids[i]] * columns.values[i];
    } else {
      if (entry + kRowsAhead < rows.length) prefetch_row(matrix + rows.ids[entry + kRowsAhead] * width, width);
      sum = dot(row, columns.values, width);
    }
    result[entry] = sum;
  }
}

// The rows, each times its value, added up at the places of `columns`.
inline void row_sums(const float* matrix, int64_t width, Vector rows, Vector columns, float* result) {
  std::fill_n(result, columns.length, 0.f);
  for (int64_t entry = 0; entry < rows.length; ++entry) {
    const float *row = matrix + rows.ids[entry] * width, factor = rows.values[entry];
    if (!columns.ids && entry + kRowsAhead < rows.length)
      prefetch_row(matrix + rows.ids[entry + kRowsAhead] * width, width);
    if (factor == 0) continue;
    if (columns.ids)
      for (int64_t i = 0; i < columns.length; ++i) result[i] += factor * row[columns.ids[i]];
    else
      add_scaled(row, factor, width, result);
  }
}

struct Touch {
  int32_t row, example, place;  // The last is among that example's entries.
  float factor;
};

// By row, and within a row by example: so every sum has one order, whatever the threads.
inline std::vector<Touch> touches_by_row(const Vectors& rows, int64_t row_count) {
  constexpr int kBits = 11, kDigits = 1 << kBits;
  std::vector<Touch> touches, sorted;
  touches.reserve(rows.entries());
  for (int32_t example = 0; example < rows.examples(); ++example)
    for (int32_t place = 0, length = rows[example].length; place < length; ++place) {
      const int64_t entry = rows.starts[example] + place;
      if (const float factor = rows.values ? rows.values[entry] : 1; factor != 0)
        touches.push_back({rows.ids[entry], example, place, factor});
    }
  sorted.resize(touches.size());
  for (int shift = 0; (row_count - 1) >> shift; shift += kBits) {
    int64_t places[kDigits + 1] = {};
    for (const Touch& touch : touches) ++places[(touch.row >> shift) % kDigits + 1];
    for (int digit = 0; digit < kDigits; ++digit) places[digit + 1] += places[digit];
    for (const Touch& touch : touches) sorted[places[(touch.row >> shift) % kDigits]++] = touch;
    touches.swap(sorted);
  }
  return touches;
}

// Adds one row's touches to its gradient. Returns how many values that were.
inline int64_t add_touches(const Touch* first, const Touch* end, const Vectors& columns, float* gradient) {
  int64_t count = 0;
  for (const Touch* touch = first; touch < end; ++touch) {
    const Vector own = columns[touch->example];
    if (own.ids)
      for (int64_t i = 0; i < own.length; ++i) gradient[own.ids[i]] += touch->factor * own.values[i];
    else
      add_scaled(own.values, touch->factor, own.length, gradient);
    count += own.length;
  }
  return count;
}

// A weight whose gradient is 0 keeps its value and its moments.
inline void lazy_adam(const float* gradient, int64_t count, AdamRates rates, float* weight, float* m, float* v) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float g = gradient[i], touched = g != 0;
    m[i] = std::fma(g - m[i], touched * (1 - rates.beta1), m[i]);
    v[i] = std::fma(std::fma(g, g, -v[i]), touched * (1 - rates.beta2), v[i]);
    weight[i] -= touched * rates.step_size * m[i] / (std::sqrt(v[i]) + rates.epsilon);
  }
}

// `gradient` is scratch for one row. It comes and goes as zeros.
inline void adam_on_row(const Touch* first, const Touch* end, const Vectors& columns, int64_t width, AdamRates rates,
                        float* gradient, float* weight, float* m, float* v) {
  if (add_touches(first, end, columns, gradient) * kLanes >= width) {
    lazy_adam(gradient, width, rates, weight, m, v);
    std::fill_n(gradient, width, 0.f);
    return;
  }
  for (const Touch* touch = first; touch < end; ++touch) {
    const Vector own = columns[touch->example];
    for (int64_t entry = 0; entry < own.length; ++entry) {
      const int64_t i = own.id(entry);
      lazy_adam(gradient + i, 1, rates, weight + i, m + i, v + i);
      gradient[i] = 0;
    }
  }
}

}  // namespace hvbench
