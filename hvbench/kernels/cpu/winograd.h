// A 5 x 5 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), with zeros around the image.
// A tile of 2 x 2 results takes 36 products for each input and channel, where the plain sum takes 100.
#pragma once

#include "numbers.h"
#include "pooling.h"

namespace hvbench {

class WinogradConvolution {
 public:
  // Inputs and channels must be multiples of this.
  static constexpr int kChannelUnit = 32;

  // The kernel is [rows, columns, inputs, channels].
  WinogradConvolution(const float* kernel, int side, int inputs, int channels)
      : side_(side), inputs_(inputs), channels_(channels), filters_(kPoints * inputs * channels) {
    const int size = inputs * channels;
    for (int at = 0; at < size; at += kLanes)
      transform(kOfFilters, kernel + at, kKernelSide * size, size, &filters_[at], kPatchSide * size, size);
  }

  void convolve(const float* images, int64_t count, float* results) const {
    const int padded_stride = (side_ + 2 * kMargin) * inputs_, tiles = side_ * side_ / 4;
    Floats padded((side_ + 2 * kMargin) * padded_stride);
    Floats patches(kPoints * kTiles * inputs_), products(kPoints * kTiles * channels_);
    for (int64_t n = 0; n < count; ++n) {
      for (int y = 0; y < side_; ++y)
        copy_row(images + (n * side_ + y) * side_ * inputs_, side_ * inputs_,
                 &padded[(y + kMargin) * padded_stride + kMargin * inputs_]);
      for (int first = 0; first < tiles; first += kTiles) {
        const int end = std::min(first + kTiles, tiles);
        for (int tile = first; tile < end; ++tile)
          take_patch(&padded[top(tile) * padded_stride + left(tile) * inputs_], padded_stride,
                     &patches[(tile - first) * inputs_]);
        for (int point = 0; point < kPoints; ++point)
          multiply(&patches[point * kTiles * inputs_], filters_.data() + point * inputs_ * channels_,
                   &products[point * kTiles * channels_]);
        for (int tile = first; tile < end; ++tile)
          write_tile(&products[(tile - first) * channels_],
                     results + ((n * side_ + top(tile)) * side_ + left(tile)) * channels_);
      }
    }
  }

 private:
  static constexpr int kPatchSide = kKernelSide + 1, kPoints = kPatchSide * kPatchSide;
  // Tiles are multiplied in groups, whose sums must fit into the vector registers.
  static constexpr int kTiles = kLanes == 16 ? 10 : 5, kVectors = 2;
  // These evaluate polynomials at 0, 1, -1, 2, -2 and infinity, and interpolate between them.
  static constexpr float kOfPatches[kPatchSide][kPatchSide] = {
      {4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
  };
  static constexpr float kOfFilters[kPatchSide][kKernelSide] = {
      {1 / 4.f, 0, 0, 0, 0},
      {-1 / 6.f, -1 / 6.f, -1 / 6.f, -1 / 6.f, -1 / 6.f},
      {-1 / 6.f, 1 / 6.f, -1 / 6.f, 1 / 6.f, -1 / 6.f},
      {1 / 24.f, 2 / 24.f, 4 / 24.f, 8 / 24.f, 16 / 24.f},
      {1 / 24.f, -2 / 24.f, 4 / 24.f, -8 / 24.f, 16 / 24.f},
      {0, 0, 0, 0, 1},
  };
  static constexpr float kOfProducts[2][kPatchSide] = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 1}};

  int top(int tile) const { return tile / (side_ / 2) * 2; }
  int left(int tile) const { return tile % (side_ / 2) * 2; }

  // Inlined and unrolled, so that the compiler drops the weights that are 0.
  template <int kCount>
  [[gnu::always_inline]] static Lanes weighted_sum(const float (&weights)[kCount], const float* from, int stride) {
    Lanes sum = {};
#pragma GCC unroll 6
    for (int n = 0; n < kCount; ++n)
      if (weights[n] != 0) sum += weights[n] * lanes_at(from + n * stride);
    return sum;
  }

  // Multiplies a square of vectors by `matrix` from the left, and by its transpose from the right.
  template <int kTo, int kFrom>
  [[gnu::always_inline]] static void transform(const float (&matrix)[kTo][kFrom], const float* from,
                                               int from_row_stride, int from_stride, float* to, int to_row_stride,
                                               int to_stride) {
    alignas(4 * kLanes) float halfway[kTo][kFrom * kLanes];
    for (int column = 0; column < kFrom; ++column)
#pragma GCC unroll 6
      for (int row = 0; row < kTo; ++row)
        lanes_at(halfway[row] + column * kLanes) =
            weighted_sum(matrix[row], from + column * from_stride, from_row_stride);
    for (int row = 0; row < kTo; ++row)
#pragma GCC unroll 6
      for (int column = 0; column < kTo; ++column)
        lanes_at(to + row * to_row_stride + column * to_stride) = weighted_sum(matrix[column], halfway[row], kLanes);
  }

  void take_patch(const float* corner, int row_stride, float* patch) const {
    const int stride = kTiles * inputs_;
    for (int at = 0; at < inputs_; at += kLanes)
      transform(kOfPatches, corner + at, row_stride, inputs_, patch + at, kPatchSide * stride, stride);
  }

  void write_tile(const float* products, float* corner) const {
    const int stride = kTiles * channels_;
    for (int at = 0; at < channels_; at += kLanes)
      transform(kOfProducts, products + at, kPatchSide * stride, stride, corner + at, side_ * channels_, channels_);
  }

  // At one point: [tiles, inputs] times [inputs, channels].
  void multiply(const float* patches, const float* filters, float* products) const {
    for (int first = 0; first < channels_; first += kVectors * kLanes) {
      Lanes sums[kTiles][kVectors] = {};
      for (int input = 0; input < inputs_; ++input)
#pragma GCC unroll 10
        for (int tile = 0; tile < kTiles; ++tile)
          for (int v = 0; v < kVectors; ++v)
            sums[tile][v] +=
                patches[tile * inputs_ + input] * lanes_at(filters + input * channels_ + first + v * kLanes);
#pragma GCC unroll 10
      for (int tile = 0; tile < kTiles; ++tile)
        for (int v = 0; v < kVectors; ++v) lanes_at(products + tile * channels_ + first + v * kLanes) = sums[tile][v];
    }
  }

  const int side_, inputs_, channels_;
  // [points, inputs, channels].
  Floats filters_;
};

}  // namespace hvbench
