// Bias, ReLU and 2 x 2 max pooling after a 5 x 5 convolution, one image at a time.
// At most one value in four wins its pool and has a gradient, so the convolution's backward pass visits only those.
#pragma once

#include "numbers.h"

namespace hvbench {

constexpr int kKernelSide = 5, kMargin = kKernelSide / 2;
// A kernel's rows come padded with zeros to a multiple of this.
constexpr int kRowUnit = 32;

template <class T>
void relu_pool(const T* image, const float* bias, int side, int channels, T* pooled, uint8_t* winners) {
  for (int y = 0; y < side; y += 2)
    for (int x = 0; x < side; x += 2, pooled += channels, winners += channels) {
      const T *top = image + (y * side + x) * channels, *bottom = top + side * channels;
#pragma omp simd
      for (int c = 0; c < channels; ++c) {
        const float a = load(top[c]), b = load(top[channels + c]), d = load(bottom[c]), e = load(bottom[channels + c]);
        const float upper = b > a ? b : a, lower = e > d ? e : d;
        const int upper_place = b > a ? 1 : 0, lower_place = e > d ? 3 : 2;
        winners[c] = lower > upper ? lower_place : upper_place;
        store(pooled[c], relu((lower > upper ? lower : upper) + bias[c]));
      }
    }
}

class ConvolutionBackward {
 public:
  ConvolutionBackward(int side, int inputs, int channels)
      : side_(side),
        inputs_(inputs),
        channels_(channels),
        image_stride_((side + 2 * kMargin) * inputs),
        row_stride_(round_up(kKernelSide * inputs, kRowUnit)),
        filter_size_(kKernelSide * row_stride_),
        padded_size_((side + 2 * kMargin) * image_stride_ + kRowUnit),
        padded_(padded_size_),
        terms_(std::max(side * side / 4, 4 * channels)) {}

  // Filters are [channels, kernel rows, padded row].
  template <class T>
  void add_to_filters(const T* upstream, const T* pooled, const uint8_t* winners, const T* image, float* d_filters,
                      float* d_bias) {
    padded_.zero(padded_size_);
    for (int y = 0; y < side_; ++y) copy_row(image + y * side_ * inputs_, side_ * inputs_, &padded_[inside(y)]);
    int channel = 0;
    for (; inputs_ == 1 && channel + kLanes <= channels_; channel += kLanes)
      add_to_thin_filters(upstream + channel, pooled + channel, winners + channel, d_filters + channel * filter_size_,
                          d_bias + channel);
    for (; channel < channels_; ++channel) {
      int count = 0, at = channel;
      float sum = 0;
      for (int y = 0; y < side_; y += 2)
        for (int x = 0; x < side_; x += 2, at += channels_) {
          terms_[count] = {load(upstream[at]), patch(y, x, winners[at])};
          count += load(pooled[at]) > 0;
        }
      for (int n = 0; n < count; ++n) sum += terms_[n].factor;
      d_bias[channel] += sum;
      add_terms(terms_.data(), count, padded_.data(), image_stride_, d_filters + channel * filter_size_, row_stride_);
    }
  }

  template <class T>
  void write_to_image(const T* upstream, const T* pooled, const uint8_t* winners, const float* filters, T* d_image) {
    padded_.zero(padded_size_);
    for (int y = 0, at = 0; y < side_; y += 2)
      for (int x = 0; x < side_; x += 2) {
        int counts[4] = {};
        for (int channel = 0; channel < channels_; ++channel, ++at) {
          const int winner = winners[at] & 3;
          terms_[winner * channels_ + counts[winner]] = {load(upstream[at]), channel * filter_size_};
          counts[winner] += load(pooled[at]) > 0;
        }
        for (int w = 0; w < 4; ++w)
          add_terms(&terms_[w * channels_], counts[w], filters, row_stride_, &padded_[patch(y, x, w)], image_stride_);
      }
    for (int y = 0; y < side_; ++y) copy_row(&padded_[inside(y)], side_ * inputs_, d_image + y * side_ * inputs_);
  }

 private:
  struct Term {
    float factor;
    int offset;
  };

  int inside(int y) const { return (y + kMargin) * image_stride_ + kMargin * inputs_; }
  int patch(int y, int x, int winner) const {
    return (y + (winner >> 1 & 1)) * image_stride_ + (x + (winner & 1)) * inputs_;
  }

  // With one input, a filter's row would fill little of a vector, so this takes a vector of filters instead.
  template <class T>
  void add_to_thin_filters(const T* upstream, const T* pooled, const uint8_t* winners, float* d_filters,
                           float* d_bias) {
    Lanes sums[kKernelSide][kKernelSide] = {};
    for (int y = 0, at = 0; y < side_; y += 2)
      for (int x = 0; x < side_; x += 2, at += channels_) {
        float slopes[kLanes], places[kLanes];
#pragma omp simd
        for (int i = 0; i < kLanes; ++i) {
          d_bias[i] += slopes[i] = load(upstream[at + i]) * (load(pooled[at + i]) > 0 ? 1.f : 0.f);
          places[i] = winners[at + i];
        }
        for (int winner = 0; winner < 4; ++winner) {
          const Lanes own = lanes_at(places) == float(winner) ? lanes_at(slopes) : Lanes{};
          const float* pixels = &padded_[patch(y, x, winner)];
#pragma GCC unroll 5
          for (int row = 0; row < kKernelSide; ++row)
#pragma GCC unroll 5
            for (int column = 0; column < kKernelSide; ++column)
              sums[row][column] += pixels[row * image_stride_ + column] * own;
        }
      }
#pragma GCC unroll 25
    for (int tap = 0; tap < kKernelSide * kKernelSide; ++tap) {
      const Lanes sum = sums[tap / kKernelSide][tap % kKernelSide];
      for (int i = 0; i < kLanes; ++i)
        d_filters[i * filter_size_ + tap / kKernelSide * row_stride_ + tap % kKernelSide] += sum[i];
    }
  }

  // Adds a weighted sum of patches to one patch, a strip at a time, so that the sums stay in registers.
  void add_terms(const Term* terms, int count, const float* from, int from_stride, float* to, int to_stride) const {
    for (int start = 0; start < kKernelSide * inputs_; start += 2 * kLanes) {
      Lanes sums[kKernelSide][2] = {};
      for (int n = 0; n < count; ++n) {
        const float* strip = from + terms[n].offset + start;
#pragma GCC unroll 5
        for (int row = 0; row < kKernelSide; ++row)
          for (int v = 0; v < 2; ++v)
            sums[row][v] += terms[n].factor * lanes_at(strip + row * from_stride + v * kLanes);
      }
#pragma GCC unroll 5
      for (int row = 0; row < kKernelSide; ++row)
        for (int v = 0; v < 2; ++v) lanes_at(to + row * to_stride + start + v * kLanes) += sums[row][v];
    }
  }

  const int side_, inputs_, channels_, image_stride_, row_stride_, filter_size_, padded_size_;
  Floats padded_;
  std::vector<Term> terms_;
};

}  // namespace hvbench
