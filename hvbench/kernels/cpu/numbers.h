// What all kernels share. Values are stored as float or bfloat16, and all arithmetic is float.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace hvbench {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kFloatsPerLine = 16;
typedef float Lanes __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

inline Lanes& lanes_at(float* values) { return *reinterpret_cast<Lanes*>(values); }
inline const Lanes& lanes_at(const float* values) { return *reinterpret_cast<const Lanes*>(values); }
inline int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// Scratch floats that start on a vector's boundary: a load across two cache lines costs double.
class Floats {
 public:
  explicit Floats(size_t count = 0) { reserve(count); }
  void reserve(size_t count) { vectors_.resize(std::max(vectors_.size(), count / kLanes + 1)); }
  void zero(size_t count) { std::fill_n(data(), count, 0.f); }
  float* data() { return vectors_.front().values; }
  const float* data() const { return vectors_.front().values; }
  float& operator[](size_t index) { return data()[index]; }

 private:
  struct alignas(4 * kLanes) Vector {
    float values[kLanes];
  };
  std::vector<Vector> vectors_;
};

// Brings a block of a matrix into the cache, a few lines at a time. To ask for all at once would stall.
class Fetcher {
 public:
  Fetcher(const float* block, int64_t stride, int height, int width)
      : row_(block), stride_(stride), rows_left_(height), width_(width) {}

  void fetch(int lines) {
    for (; lines > 0 && rows_left_ > 0; --lines) {
      __builtin_prefetch(row_ + column_, /*rw=*/0, /*locality=*/2);
      column_ += kFloatsPerLine;
      if (column_ >= width_) {
        column_ = 0;
        row_ += stride_;
        --rows_left_;
      }
    }
  }

 private:
  const float* row_;
  int64_t stride_;
  int rows_left_, width_, column_ = 0;
};

template <class To, class From>
inline To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

using Bfloat16 = uint16_t;

inline float load(float value) { return value; }
inline float load(Bfloat16 value) { return same_bits<float>(uint32_t{value} << 16); }
inline void store(float& place, float value) { place = value; }
inline void store(Bfloat16& place, float value) {
  const uint32_t bits = same_bits<uint32_t>(value);
  place = (value != value ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

template <class From, class To>
void copy_row(const From* from, int count, To* to) {
  int start = 0;
  for (; start + kLanes <= count; start += kLanes)
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) store(to[start + i], load(from[start + i]));
  for (; start < count; ++start) store(to[start], load(from[start]));
}

// Like every kernel, these two pass a NaN on: the training loop must see it.
inline float relu(float x) { return x < 0 ? 0 : x; }

// For x <= 0, to 2 parts in 10^7. Unlike the C library's, it vectorises.
inline float exp_of_negative(float x) {
  constexpr float kRoundsToInteger = 0x1.8p23f, kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  const bool vanishes = x < -87;
  x = vanishes ? 0 : x;
  const float shifted = x * 1.44269504f + kRoundsToInteger, twos = shifted - kRoundsToInteger;
  const float r = x - twos * kLog2High - twos * kLog2Low;
  const float series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return vanishes ? 0 : series * same_bits<float>((same_bits<uint32_t>(shifted) + 127) << 23);
}

// The same function as `Mask` in dropout.py. A mask is never stored: the backward pass computes it again.
struct Mask {
  uint32_t first_key, second_key, threshold;
  float kept_scale;

  float operator[](uint32_t index) const {
    uint32_t x = index + first_key;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13 ^ second_key) * 0xc2b2ae35u;
    x = (x ^ x >> 16) * 0x9e3779b1u;
    return x >= threshold ? kept_scale : 0;
  }
};

}  // namespace hvbench
