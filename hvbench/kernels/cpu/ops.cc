// The kernels as TensorFlow ops. compiled.py gives them their shapes and gradients, and adds up the parts of sums.
#include "attention.h"
#include "call.h"
#include "dense.h"
#include "factors.h"
#include "pooling.h"
#include "rows.h"
#include "winograd.h"

#define MASK_INPUTS Input("keys: uint32").Input("threshold: uint32").Input("kept_scale: float")

namespace hvbench {
namespace {

constexpr int64_t kRowParts = 32, kImageParts = 16, kCyclesPerValue = 2;

// The first input of a kernel that works on rows.
template <class T>
struct Rows {
  explicit Rows(const Call& call) : call(call), count(call.size(0, 0)), width(call.size(0, 1)), first(matrix(0)) {}

  const T* matrix(int input) const { return call.input<T>(input, count * width); }
  const float* vector(int input) const { return call.input<float>(input, width); }
  T* result() const { return call.output<T>(0, call.shape(0), 0); }
  float* sums(int output) const { return call.zeros<float>(output, {kRowParts, width}); }

  // `work` gets where the row starts, and where its part's sums do.
  template <class Work>
  void each(Work work) const {
    call.in_parts(count, kRowParts, kCyclesPerValue * width,
                  [&](int64_t row, int64_t part) { work(row * width, part * width); });
  }

  const Call& call;
  const int64_t count, width;
  const T* const first;
};

template <class T>
void LayerNorm(const Call& call) {
  const Rows<T> rows(call);
  const float *scale = rows.vector(1), *bias = rows.vector(2), epsilon = call.scalar<float>(3);
  T* result = rows.result();
  rows.each([&](int64_t at, int64_t) { layer_norm(rows.first + at, scale, bias, rows.width, epsilon, result + at); });
}
HVBENCH_OP("HvbenchLayerNorm", LayerNorm)
    .Input("values: T")
    .Input("scale: float")
    .Input("bias: float")
    .Input("epsilon: float")
    .Output("result: T");

template <class T>
void LayerNormBackward(const Call& call) {
  const Rows<T> rows(call);
  const T* values = rows.matrix(1);
  const float *scale = rows.vector(2), epsilon = call.scalar<float>(3);
  T* d_values = rows.result();
  float *d_scale = rows.sums(1), *d_bias = rows.sums(2);
  rows.each([&](int64_t at, int64_t part) {
    layer_norm_backward(rows.first + at, values + at, scale, rows.width, epsilon, d_values + at, d_scale + part,
                        d_bias + part);
  });
}
HVBENCH_OP("HvbenchLayerNormBackward", LayerNormBackward)
    .Input("upstream: T")
    .Input("values: T")
    .Input("scale: float")
    .Input("epsilon: float")
    .Output("d_values: T")
    .Output("d_scale: float")
    .Output("d_bias: float");

template <class T>
void ReluDropout(const Call& call) {
  const Rows<T> rows(call);
  const float* bias = rows.vector(1);
  const Mask mask = call.mask(2);
  T* result = rows.result();
  rows.each([&](int64_t at, int64_t) { relu_dropout(rows.first + at, bias, rows.width, mask, at, result + at); });
}
HVBENCH_OP("HvbenchReluDropout", ReluDropout).Input("values: T").Input("bias: float").MASK_INPUTS.Output("result: T");

template <class T>
void ReluDropoutBackward(const Call& call) {
  const Rows<T> rows(call);
  const T* result = rows.matrix(1);
  const float kept_scale = call.scalar<float>(2);
  T* d_values = rows.result();
  float* d_bias = rows.sums(1);
  rows.each([&](int64_t at, int64_t part) {
    relu_dropout_backward(rows.first + at, result + at, rows.width, kept_scale, d_values + at, d_bias + part);
  });
}
HVBENCH_OP("HvbenchReluDropoutBackward", ReluDropoutBackward)
    .Input("upstream: T")
    .Input("result: T")
    .Input("kept_scale: float")
    .Output("d_values: T")
    .Output("d_bias: float");

template <class T>
void DropoutAdd(const Call& call) {
  const Rows<T> rows(call);
  const float* bias = rows.vector(1);
  const T* residual = rows.matrix(2);
  const Mask mask = call.mask(3);
  T* result = rows.result();
  rows.each([&](int64_t at, int64_t) {
    dropout_add(rows.first + at, bias, residual + at, rows.width, mask, at, result + at);
  });
}
HVBENCH_OP("HvbenchDropoutAdd", DropoutAdd)
    .Input("values: T")
    .Input("bias: float")
    .Input("residual: T")
    .MASK_INPUTS.Output("result: T");

template <class T>
void DropoutAddBackward(const Call& call) {
  const Rows<T> rows(call);
  const Mask mask = call.mask(1);
  T* d_values = rows.result();
  float* d_bias = rows.sums(1);
  rows.each([&](int64_t at, int64_t part) {
    dropout_add_backward(rows.first + at, rows.width, mask, at, d_values + at, d_bias + part);
  });
}
HVBENCH_OP("HvbenchDropoutAddBackward", DropoutAddBackward)
    .Input("upstream: T")
    .MASK_INPUTS.Output("d_values: T")
    .Output("d_bias: float");

template <class T>
void CrossEntropy(const Call& call) {
  const Rows<T> rows(call);
  const int32_t* labels = call.input<int32_t>(1, rows.count);
  const float on_label = call.scalar<float>(2), on_others = call.scalar<float>(3);
  Call::require(std::all_of(labels, labels + rows.count, [&](int32_t label) { return label < rows.width; }),
                "a label is beyond the last class");
  T* d_logits = rows.result();
  float* losses = call.zeros<float>(1, {rows.count});
  call.in_parallel(rows.count, kCyclesPerValue * rows.width, [&](int64_t first, int64_t end) {
    Floats scratch(rows.width);
    for (int64_t row = first, at = first * rows.width; row < end; ++row, at += rows.width)
      if (labels[row] < 0)
        std::fill_n(d_logits + at, rows.width, T{});
      else
        losses[row] =
            cross_entropy(rows.first + at, rows.width, labels[row], on_label, on_others, scratch.data(), d_logits + at);
  });
}
HVBENCH_OP("HvbenchCrossEntropy", CrossEntropy)
    .Input("logits: T")
    .Input("labels: int32")
    .Input("on_label: float")
    .Input("on_others: float")
    .Output("d_logits: T")
    .Output("losses: float");

void Adam(const Call& call) {
  const int64_t count = call.shape(3).num_elements();
  float *weight = call.variable(0, count), *m = call.variable(1, count), *v = call.variable(2, count);
  const float* gradient = call.input<float>(3, count);
  const AdamRates rates{call.scalar<float>(4), call.scalar<float>(5), call.scalar<float>(6), call.scalar<float>(7)};
  call.in_parallel(count, kCyclesPerValue, [&](int64_t first, int64_t end) {
    adam(gradient + first, end - first, rates, weight + first, m + first, v + first);
  });
}
HVBENCH_FLOAT_OP("HvbenchAdam", Adam)
    .Input("weight: resource")
    .Input("m: resource")
    .Input("v: resource")
    .Input("gradient: float")
    .Input("step_size: float")
    .Input("beta1: float")
    .Input("beta2: float")
    .Input("epsilon: float");

void Dense(const Call& call) {
  const int64_t examples = call.size(0, 0), rows = call.size(1, 0), columns = call.size(1, 1);
  const ForwardProduct product(call.input<float>(0, examples * rows), call.input<float>(1, rows * columns), examples,
                               rows, columns);
  float* results = call.output<float>(0, {examples, columns});
  call.in_parallel(product.panels(), product.cycles_per_panel(),
                   [&](int64_t first, int64_t end) { product.write(first, end, results); });
}
HVBENCH_FLOAT_OP("HvbenchDense", Dense).Input("values: float").Input("weight: float").Output("results: float");

void DenseBackward(const Call& call) {
  const int64_t examples = call.size(0, 0), rows = call.size(1, 0), columns = call.size(1, 1);
  const BackwardProduct product(call.input<float>(0, examples * columns), call.input<float>(1, rows * columns),
                                examples, rows, columns);
  float* d_values = call.output<float>(0, {examples, rows});
  call.in_parallel(product.strips(), product.cycles_per_strip(),
                   [&](int64_t first, int64_t end) { product.write(first, end, d_values); });
}
HVBENCH_FLOAT_OP("HvbenchDenseBackward", DenseBackward)
    .Input("upstream: float")
    .Input("weight: float")
    .Output("d_values: float");

// The product of the first two inputs: a layer's inputs and its errors, each with a row for every example.
template <class Use>
void use_product(const Call& call, FactorProduct::Matrices touches, Use use) {
  const int64_t examples = call.size(0, 0), rows = call.size(0, 1), columns = call.size(1, 1);
  const FactorProduct product(call.input<float>(0, examples * rows), call.input<float>(1, examples * columns), examples,
                              rows, columns);
  call.in_parallel(product.strips(), product.cycles_per_strip(),
                   [&](int64_t first, int64_t end) { product.each_piece(first, end, touches, use); });
}

void MultiplyFactors(const Call& call) {
  float* gradient = call.output<float>(0, {call.size(0, 1), call.size(1, 1)});
  use_product(call, {gradient},
              [&](int64_t start, const float* piece, int64_t count) { copy_row(piece, count, gradient + start); });
}
HVBENCH_FLOAT_OP("HvbenchMultiplyFactors", MultiplyFactors)
    .Input("inputs: float")
    .Input("errors: float")
    .Output("gradient: float");

void AdamOnFactors(const Call& call) {
  const int64_t size = call.size(0, 1) * call.size(1, 1);
  float *weight = call.variable(2, size), *m = call.variable(3, size), *v = call.variable(4, size);
  const AdamRates rates{call.scalar<float>(5), call.scalar<float>(6), call.scalar<float>(7), call.scalar<float>(8)};
  use_product(call, {weight, m, v}, [&](int64_t start, const float* piece, int64_t count) {
    adam(piece, count, rates, weight + start, m + start, v + start);
  });
}
HVBENCH_FLOAT_OP("HvbenchAdamOnFactors", AdamOnFactors)
    .Input("inputs: float")
    .Input("errors: float")
    .Input("weight: resource")
    .Input("m: resource")
    .Input("v: resource")
    .Input("step_size: float")
    .Input("beta1: float")
    .Input("beta2: float")
    .Input("epsilon: float");

// Queries are the first columns of the first projection; keys and values are the last columns of the last.
template <class T>
struct Heads {
  enum Input { kQueryStarts, kKeyStarts, kHeads, kCausal, kMask, kProjections = kMask + 3 };

  Heads(const Call& call, int last_projection)
      : call(call),
        last(last_projection),
        sentences(call.size(kQueryStarts, 0) - 1),
        heads(call.scalar<int32_t>(kHeads)),
        query_rows(call.size(kProjections, 0)),
        key_rows(call.size(last, 0)),
        query_stride(call.size(kProjections, 1)),
        key_stride(call.size(last, 1)),
        width(last == kProjections ? query_stride / 3 : query_stride),
        query_starts(starts(kQueryStarts, query_rows)),
        key_starts(starts(kKeyStarts, key_rows)) {
    Call::require(heads > 0 && width % heads == 0 && key_stride >= 2 * width, "the projections do not fit the heads");
    for (int64_t n = 0; n < sentences; ++n)
      Call::require((query_starts[n] == query_starts[n + 1]) == (key_starts[n] == key_starts[n + 1]),
                    "a sentence has queries but no keys, or keys but no queries");
  }

  const int32_t* starts(int input, int64_t rows) const {
    const int32_t* own = call.input<int32_t>(input, sentences + 1);
    Call::require(sentences >= 0 && own[0] == 0 && std::is_sorted(own, own + sentences + 1) && own[sentences] <= rows,
                  "the sentences do not fit the rows");
    return own;
  }

  template <class U>
  Block<U> block(U* matrix, int64_t stride, const int32_t* starts, int64_t job) const {
    const int sentence = job / heads, columns = width / heads;
    const int64_t offset = starts[sentence] * stride + job % heads * columns;
    return {matrix + offset, stride, starts[sentence + 1] - starts[sentence], columns};
  }
  template <class U>
  Block<U> results(U* matrix, int64_t job) const {
    return block(matrix, width, query_starts, job);
  }
  template <class U>
  Block<U> queries(U* matrix, int64_t job) const {
    return block(matrix, query_stride, query_starts, job);
  }
  template <class U>
  Block<U> keys(U* matrix, int64_t job) const {
    return block(matrix + key_stride - 2 * width, key_stride, key_starts, job);
  }
  template <class U>
  Block<U> values(U* matrix, int64_t job) const {
    return keys(matrix + width, job);
  }

  // The kernels write only the sentences' rows.
  T* output(int number, int64_t rows, int64_t stride, const int32_t* starts) const {
    T* matrix = call.output<T>(number, {rows, stride});
    std::fill(matrix + starts[sentences] * stride, matrix + rows * stride, T{});
    return matrix;
  }

  template <class Work>
  void each(Work work) const {
    const T* first = call.input<T>(kProjections, query_rows * query_stride);
    const T* second = call.input<T>(last, key_rows * key_stride);
    const bool causal = call.scalar<bool>(kCausal);
    const Mask mask = call.mask(kMask);
    const int64_t length = query_rows / (sentences + 1) + kLanes;
    call.in_parallel(sentences * heads, length * length * width / heads, [&](int64_t job, int64_t end) {
      for (Attention attention; job < end; ++job) {
        const uint32_t row = query_starts[job / heads] * heads + job % heads;
        const Head<T> head{
            queries(first, job),          keys(second, job), values(second, job), causal, mask, row * kMaskStride,
            uint32_t(heads) * kMaskStride};
        if (head.queries.rows) work(attention, head, job);
      }
    });
  }

  const Call& call;
  const int last;
  const int64_t sentences, heads, query_rows, key_rows, query_stride, key_stride, width;
  const int32_t *const query_starts, *const key_starts;
};
#define ATTENTION_INPUTS            \
  Attr("N: int")                    \
      .Input("query_starts: int32") \
      .Input("key_starts: int32")   \
      .Input("heads: int32")        \
      .Input("causal: bool")        \
      .MASK_INPUTS.Input("projections: N * T")

template <class T>
void Attend(const Call& call) {
  const Heads<T> h(call, call.inputs() - 1);
  T* result = h.output(0, h.query_rows, h.width, h.query_starts);
  h.each(
      [&](Attention& attention, const Head<T>& head, int64_t job) { attention.forward(head, h.results(result, job)); });
}
HVBENCH_OP("HvbenchAttend", Attend).ATTENTION_INPUTS.Output("result: T");

template <class T>
void AttendBackward(const Call& call) {
  const Heads<T> h(call, call.inputs() - 2);
  const T* upstream = call.input<T>(call.inputs() - 1, h.query_rows * h.width);
  T* d_first = h.output(0, h.query_rows, h.query_stride, h.query_starts);
  T* d_second = h.last == h.kProjections ? d_first : h.output(1, h.key_rows, h.key_stride, h.key_starts);
  h.each([&](Attention& attention, const Head<T>& head, int64_t job) {
    attention.backward(head, h.results(upstream, job), h.queries(d_first, job), h.keys(d_second, job),
                       h.values(d_second, job));
  });
}
HVBENCH_OP("HvbenchAttendBackward", AttendBackward)
    .ATTENTION_INPUTS.Input("upstream: T")
    .Output("d_projections: N * T");

void Convolve(const Call& call) {
  const int64_t count = call.size(0, 0), side = call.size(0, 1), inputs = call.size(0, 3), channels = call.size(1, 3);
  const int64_t pixels = side * side, unit = WinogradConvolution::kChannelUnit;
  Call::require(side % 2 == 0, "the images' side is odd");
  Call::require(inputs % unit == 0 && channels % unit == 0, "the channels do not fill whole vectors");
  const float* images = call.input<float>(0, count * pixels * inputs);
  const float* kernel = call.input<float>(1, kKernelSide * kKernelSide * inputs * channels);
  float* results = call.output<float>(0, {count, side, side, channels});
  const WinogradConvolution convolution(kernel, side, inputs, channels);
  call.in_parallel(count, pixels * inputs * channels, [&](int64_t first, int64_t end) {
    convolution.convolve(images + first * pixels * inputs, end - first, results + first * pixels * channels);
  });
}
HVBENCH_FLOAT_OP("HvbenchConvolve", Convolve).Input("images: float").Input("kernel: float").Output("results: float");

template <class T>
void ReluPool(const Call& call) {
  const int64_t count = call.size(0, 0), side = call.size(0, 1), channels = call.size(0, 3);
  const int64_t size = side * side * channels;
  Call::require(side % 2 == 0, "the images' side is odd");
  const T* images = call.input<T>(0, count * size);
  const float* bias = call.input<float>(1, channels);
  T* pooled = call.output<T>(0, {count, side / 2, side / 2, channels});
  uint8_t* winners = call.output<uint8_t>(1, {count, size / 4});
  call.in_parts(count, kImageParts, kCyclesPerValue * size, [&](int64_t n, int64_t) {
    relu_pool(images + n * size, bias, side, channels, pooled + n * size / 4, winners + n * size / 4);
  });
}
HVBENCH_OP("HvbenchReluPool", ReluPool)
    .Input("images: T")
    .Input("bias: float")
    .Output("pooled: T")
    .Output("winners: uint8");

// What the forward pass left, and the gradient of its result.
template <class T>
struct Pooled {
  explicit Pooled(const Call& call)
      : count(call.size(3, 0)),
        side(call.size(3, 1)),
        inputs(call.size(3, 3)),
        channels(call.size(0, 3)),
        size(side * side / 4 * channels),
        image_size(side * side * inputs),
        row_size(round_up(kKernelSide * inputs, kRowUnit)),
        filters_size(channels * kKernelSide * row_size),
        upstream(call.input<T>(0, count * size)),
        values(call.input<T>(1, count * size)),
        images(call.input<T>(3, count * image_size)),
        winners(call.input<uint8_t>(2, count * size)) {
    Call::require(side % 2 == 0, "the images' side is odd");
  }

  const int64_t count, side, inputs, channels, size, image_size, row_size, filters_size;
  const T *const upstream, *const values, *const images;
  const uint8_t* const winners;
};
#define POOLED_INPUTS Input("upstream: T").Input("pooled: T").Input("winners: uint8").Input("images: T")

template <class T>
void FiltersBackward(const Call& call) {
  const Pooled<T> p(call);
  float* d_filters = call.zeros<float>(0, {kImageParts, p.channels, kKernelSide, p.row_size});
  float* d_bias = call.zeros<float>(1, {kImageParts, p.channels});
  call.in_parts(p.count, kImageParts, p.size * p.row_size, [&](int64_t n, int64_t part) {
    ConvolutionBackward(p.side, p.inputs, p.channels)
        .add_to_filters(p.upstream + n * p.size, p.values + n * p.size, p.winners + n * p.size,
                        p.images + n * p.image_size, d_filters + part * p.filters_size, d_bias + part * p.channels);
  });
}
HVBENCH_OP("HvbenchConvolvePoolFiltersBackward", FiltersBackward)
    .POOLED_INPUTS.Output("d_filters: float")
    .Output("d_bias: float");

template <class T>
void ImagesBackward(const Call& call) {
  const Pooled<T> p(call);
  const float* filters = call.input<float>(4, p.filters_size);
  T* d_images = call.output<T>(0, call.shape(3));
  call.in_parts(p.count, kImageParts, p.size * p.row_size, [&](int64_t n, int64_t) {
    ConvolutionBackward(p.side, p.inputs, p.channels)
        .write_to_image(p.upstream + n * p.size, p.values + n * p.size, p.winners + n * p.size, filters,
                        d_images + n * p.image_size);
  });
}
HVBENCH_OP("HvbenchConvolvePoolImagesBackward", ImagesBackward)
    .POOLED_INPUTS.Input("filters: float")
    .Output("d_images: T");

}  // namespace
}  // namespace hvbench
