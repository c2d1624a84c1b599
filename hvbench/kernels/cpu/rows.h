// Kernels that work on one row at a time, while it is in the cache. An output may be the same memory as an input.
#pragma once

#include "numbers.h"

namespace hvbench {

struct Moments {
  float mean, inverse_deviation;
};

template <class T>
Moments moments_of(const T* row, int width, float epsilon) {
  float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < width; ++i) sum += load(row[i]);
  const float mean = sum / width;
#pragma omp simd reduction(+ : squares)
  for (int i = 0; i < width; ++i) squares += (load(row[i]) - mean) * (load(row[i]) - mean);
  return {mean, 1 / std::sqrt(squares / width + epsilon)};
}

template <class T>
void layer_norm(const T* row, const float* scale, const float* bias, int width, float epsilon, T* result) {
  const Moments m = moments_of(row, width, epsilon);
#pragma omp simd
  for (int i = 0; i < width; ++i) store(result[i], (load(row[i]) - m.mean) * m.inverse_deviation * scale[i] + bias[i]);
}

template <class T>
void layer_norm_backward(const T* upstream, const T* row, const float* scale, int width, float epsilon, T* d_row,
                         float* d_scale, float* d_bias) {
  const Moments m = moments_of(row, width, epsilon);
  float along_ones = 0, along_normal = 0;
#pragma omp simd reduction(+ : along_ones, along_normal)
  for (int i = 0; i < width; ++i) {
    const float normal = (load(row[i]) - m.mean) * m.inverse_deviation, slope = load(upstream[i]);
    d_scale[i] += slope * normal;
    d_bias[i] += slope;
    along_ones += slope * scale[i];
    along_normal += slope * scale[i] * normal;
  }
  along_ones /= width;
  along_normal /= width;
#pragma omp simd
  for (int i = 0; i < width; ++i) {
    const float normal = (load(row[i]) - m.mean) * m.inverse_deviation;
    store(d_row[i], (load(upstream[i]) * scale[i] - along_ones - normal * along_normal) * m.inverse_deviation);
  }
}

// `first` is the index in the mask of the row's first value.
template <class T>
void relu_dropout(const T* row, const float* bias, int width, Mask mask, uint32_t first, T* result) {
#pragma omp simd
  for (int i = 0; i < width; ++i) store(result[i], relu(load(row[i]) + bias[i]) * mask[first + i]);
}

template <class T>
void relu_dropout_backward(const T* upstream, const T* result, int width, float kept_scale, T* d_row, float* d_bias) {
#pragma omp simd
  for (int i = 0; i < width; ++i) {
    const float slope = load(upstream[i]) * (load(result[i]) > 0 ? kept_scale : 0);
    d_bias[i] += slope;
    store(d_row[i], slope);
  }
}

template <class T>
void dropout_add(const T* row, const float* bias, const T* residual, int width, Mask mask, uint32_t first, T* result) {
#pragma omp simd
  for (int i = 0; i < width; ++i) store(result[i], load(residual[i]) + (load(row[i]) + bias[i]) * mask[first + i]);
}

template <class T>
void dropout_add_backward(const T* upstream, int width, Mask mask, uint32_t first, T* d_row, float* d_bias) {
#pragma omp simd
  for (int i = 0; i < width; ++i) {
    const float slope = load(upstream[i]) * mask[first + i];
    d_bias[i] += slope;
    store(d_row[i], slope);
  }
}

// Against a target of `on_label` on the label and `on_others` on each other class. Returns the cross-entropy.
template <class T>
float cross_entropy(const T* logits, int classes, int label, float on_label, float on_others, float* scratch,
                    T* d_logits) {
  float largest = load(logits[0]), sum = 0, total = 0;
#pragma omp simd reduction(max : largest)
  for (int i = 0; i < classes; ++i) largest = load(logits[i]) > largest ? load(logits[i]) : largest;
#pragma omp simd reduction(+ : sum, total)
  for (int i = 0; i < classes; ++i) {
    const float logit = load(logits[i]) - largest;
    sum += logit;
    total += scratch[i] = exp_of_negative(logit);
  }
  const float loss = std::log(total) - (on_label - on_others) * (load(logits[label]) - largest) - on_others * sum;
  const float inverse_total = 1 / total;
#pragma omp simd
  for (int i = 0; i < classes; ++i) store(d_logits[i], scratch[i] * inverse_total - on_others);
  store(d_logits[label], scratch[label] * inverse_total - on_label);
  return loss;
}

struct AdamRates {
  float step_size, beta1, beta2, epsilon;
};

// Which operations are fused is spelled out, so that ranks on different CPUs get the same bits and never drift apart.
inline void adam(const float* gradient, int64_t count, AdamRates rates, float* weight, float* m, float* v) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    m[i] = std::fma(gradient[i] - m[i], 1 - rates.beta1, m[i]);
    v[i] = std::fma(std::fma(gradient[i], gradient[i], -v[i]), 1 - rates.beta2, v[i]);
    weight[i] -= rates.step_size * m[i] / (std::sqrt(v[i]) + rates.epsilon);
  }
}

}  // namespace hvbench
