// The ops of sparse layers, in float32. sparse.py gives them their shapes and gradients.
#include <memory>

#include "call.h"
#include "hashing.h"

#define VECTOR_INPUTS(name) Input(name "_lengths: int32").Input(name "_ids: int32").Input(name "_values: float")
#define ADAM_VARIABLES Input("weight: resource").Input("m: resource").Input("v: resource")
#define ADAM_RATES Input("step_size: float").Input("beta1: float").Input("beta2: float").Input("epsilon: float")

namespace hvbench {
namespace {

const int32_t* ids_below(const Call& call, int input, int64_t count, int64_t bound) {
  const int32_t* ids = call.input<int32_t>(input, count);
  bool fit = true;
  for (int64_t i = 0; i < count; ++i) fit &= ids[i] >= 0 && ids[i] < bound;
  Call::require(fit, "an id is out of range");
  return ids;
}

// The lengths and the ids, from input `first` on.
Vectors places_of(const Call& call, int first, int64_t width) {
  const int64_t examples = call.size(first, 0);
  const int32_t* lengths = ids_below(call, first, examples, INT32_MAX);
  Vectors vectors{{0}};
  for (int64_t n = 0; n < examples; ++n) vectors.starts.push_back(vectors.starts.back() + lengths[n]);
  static const int32_t none = 0;  // An empty tensor has no address, and would pass for dense.
  const int32_t* ids = ids_below(call, first + 1, vectors.entries(), width);
  vectors.ids = vectors.entries() ? ids : &none;
  return vectors;
}

Vectors dense_places(int64_t examples, int64_t width) {
  Vectors vectors;
  for (int64_t n = 0; n <= examples; ++n) vectors.starts.push_back(n * width);
  return vectors;
}

// The same and the values. Dense ones have no lengths.
Vectors vectors_of(const Call& call, int first, int64_t width) {
  Vectors vectors = call.size(first, 0) ? places_of(call, first, width) : dense_places(call.size(first + 2, 0), width);
  vectors.values = call.input<float>(first + 2, vectors.entries());
  return vectors;
}

constexpr int64_t kCachedFloats = 8 << 20, kTouchParts = 16, kTouchesAhead = 8;

// A matrix too large for the cache, of which a batch takes much, is read faster in order, and each row only once.
bool goes_by_row(const Call& call, const Vectors& rows, const Vectors& columns) {
  return rows.ids && !columns.ids && rows.examples() == columns.examples() && 2 * rows.entries() > call.size(0, 0) &&
         call.shape(0).num_elements() > kCachedFloats && kTouchParts * columns.entries() < kCachedFloats;
}

// `work` gets the touch, its row, and the number of its part.
template <class Work>
void for_each_touch(const Call& call, const Vectors& rows, Work work) {
  const int64_t width = call.size(0, 1);
  const float* matrix = call.input<float>(0, call.size(0, 0) * width);
  const std::vector<Touch> touches = touches_by_row(rows, call.size(0, 0));
  call.in_parts(touches.size(), kTouchParts, width, [&](int64_t n, int64_t part) {
    const int64_t ahead = n + kTouchesAhead;
    if (ahead < touches.size() && touches[ahead].row != touches[ahead - 1].row)
      prefetch_row(matrix + touches[ahead].row * width, width);
    work(touches[n], matrix + touches[n].row * width, part);
  });
}

template <void (*product)(const float*, int64_t, Vector, Vector, float*)>
void for_each_example(const Call& call, const Vectors& rows, const Vectors& columns, const Vectors& results) {
  Call::require(rows.examples() == columns.examples() && (rows.ids || !rows.examples()), "the vectors do not fit");
  const int64_t width = call.size(0, 1), examples = std::max<int64_t>(1, rows.examples());
  const float* matrix = call.input<float>(0, call.size(0, 0) * width);
  float* result = call.output<float>(0, {results.entries()});
  const int64_t cycles = (rows.entries() / examples + 1) * (columns.entries() / examples + 4);
  call.in_parallel(rows.examples(), cycles, [&](int64_t first, int64_t end) {
    for (int64_t n = first; n < end; ++n) product(matrix, width, rows[n], columns[n], result + results.starts[n]);
  });
}

void RowDots(const Call& call) {
  const int64_t width = call.size(0, 1);
  const Vectors rows = places_of(call, 1, call.size(0, 0)), columns = vectors_of(call, 3, width);
  if (!goes_by_row(call, rows, columns)) return for_each_example<row_dots>(call, rows, columns, rows);
  float* result = call.output<float>(0, {rows.entries()});
  for_each_touch(call, rows, [&](Touch touch, const float* row, int64_t) {
    result[rows.starts[touch.example] + touch.place] = dot(row, columns.values + touch.example * width, width);
  });
}
HVBENCH_FLOAT_OP("HvbenchRowDots", RowDots)
    .Input("matrix: float")
    .Input("row_lengths: int32")
    .Input("row_ids: int32")
    .VECTOR_INPUTS("column")
    .Output("result: float");

void RowSums(const Call& call) {
  const Vectors rows = vectors_of(call, 1, call.size(0, 0));
  const int64_t width = call.size(0, 1);
  const Vectors columns = call.size(4, 0) ? places_of(call, 4, width) : dense_places(rows.examples(), width);
  if (!goes_by_row(call, rows, columns)) return for_each_example<row_sums>(call, rows, columns, columns);
  const int64_t count = columns.entries();
  Floats parts(kTouchParts * count);
  for_each_touch(call, rows, [&](Touch touch, const float* row, int64_t part) {
    add_scaled(row, touch.factor, width, &parts[part * count + touch.example * width]);
  });
  float* result = call.zeros<float>(0, {count});
  for (int64_t part = 0; part < kTouchParts; ++part) add_scaled(&parts[part * count], 1, count, result);
}
HVBENCH_FLOAT_OP("HvbenchRowSums", RowSums)
    .Input("matrix: float")
    .VECTOR_INPUTS("row")
    .Input("column_lengths: int32")
    .Input("column_ids: int32")
    .Output("result: float");

// A matrix's gradient as the sum over examples of `rows` times `columns`: the first seven inputs.
struct Factors {
  explicit Factors(const Call& call)
      : call(call),
        height(call.input<int32_t>(0, 2)[0]),
        width(call.input<int32_t>(0, 2)[1]),
        rows(vectors_of(call, 1, height)),
        columns(vectors_of(call, 4, width)) {
    Call::require(height > 0 && width > 0 && rows.ids && rows.examples() == columns.examples(), "unfit factors");
    touches = touches_by_row(rows, height);
  }

  // `work` gets the touches of one row, and that thread's row of zeros.
  template <class Work>
  void each_row(Work work) const {
    const Touch *all = touches.data(), *last = all + touches.size();
    const auto row_start = [&](const Touch* touch) {
      while (touch > all && touch < last && touch->row == touch[-1].row) ++touch;
      return touch;
    };
    call.in_parallel(touches.size(), columns.entries() / columns.examples() + 8, [&](int64_t first, int64_t end) {
      Floats scratch(width);
      for (const Touch *touch = row_start(all + first), *stop = row_start(all + end); touch < stop;) {
        const Touch* next = row_start(touch + 1);
        work(touch, next, scratch.data());
        touch = next;
      }
    });
  }

  const Call& call;
  const int64_t height, width;
  const Vectors rows, columns;
  std::vector<Touch> touches;
};

void WholeGradient(const Call& call) {
  const Factors factors(call);
  float* gradient = call.zeros<float>(0, {factors.height, factors.width});
  factors.each_row([&](const Touch* first, const Touch* end, float*) {
    add_touches(first, end, factors.columns, gradient + first->row * factors.width);
  });
}
HVBENCH_FLOAT_OP("HvbenchWholeGradient", WholeGradient)
    .Input("shape: int32")
    .VECTOR_INPUTS("row")
    .VECTOR_INPUTS("column")
    .Output("gradient: float");

// Three variables and four rates, from input `first` on.
struct AdamInputs {
  AdamInputs(const Call& call, int first, int64_t count)
      : weight(call.variable(first, count)),
        m(call.variable(first + 1, count)),
        v(call.variable(first + 2, count)),
        rates{call.scalar<float>(first + 3), call.scalar<float>(first + 4), call.scalar<float>(first + 5),
              call.scalar<float>(first + 6)} {}

  float *weight, *m, *v;
  AdamRates rates;
};

void LazyAdam(const Call& call) {
  const int64_t count = call.shape(0).num_elements();
  const float* gradient = call.input<float>(0, count);
  const AdamInputs own(call, 1, count);
  call.in_parallel(count, 2, [&](int64_t first, int64_t end) {
    lazy_adam(gradient + first, end - first, own.rates, own.weight + first, own.m + first, own.v + first);
  });
}
HVBENCH_FLOAT_OP("HvbenchLazyAdam", LazyAdam).Input("gradient: float").ADAM_VARIABLES.ADAM_RATES;

void LazyAdamOnRows(const Call& call) {
  const Factors factors(call);
  const int64_t width = factors.width;
  const AdamInputs own(call, 7, factors.height * width);
  const Touch* last = factors.touches.data() + factors.touches.size();
  factors.each_row([&](const Touch* first, const Touch* end, float* scratch) {
    if (end < last && !factors.columns.ids)
      for (const float* matrix : {own.weight, own.m, own.v}) prefetch_row(matrix + end->row * width, width);
    const int64_t at = first->row * width;
    adam_on_row(first, end, factors.columns, width, own.rates, scratch, own.weight + at, own.m + at, own.v + at);
  });
}
HVBENCH_FLOAT_OP("HvbenchLazyAdamOnRows", LazyAdamOnRows)
    .Input("shape: int32")
    .VECTOR_INPUTS("row")
    .VECTOR_INPUTS("column")
    .ADAM_VARIABLES.ADAM_RATES;

Hashes hashes_of(const Call& call, int input, int64_t width) {
  const int64_t tables = call.size(input, 0), per_table = call.size(input, 1);
  Call::require(per_table > 0 && per_table <= 10, "too many hashes for a table");
  return {ids_below(call, input, tables * per_table * kBinSize, width), tables, per_table};
}

// Two variables and the size of a reservoir, from input `first` on.
Tables<int32_t> changeable_tables(const Call& call, int first, int64_t tables, int64_t buckets) {
  const int64_t reservoir = call.scalar<int32_t>(first + 2);
  return {call.variable<int32_t>(first, tables * buckets),
          call.variable<int32_t>(first + 1, tables * buckets * reservoir), buckets, reservoir};
}

void FillTables(const Call& call) {
  const int64_t count = call.size(0, 0), width = call.size(0, 1), stride = round_up(count, kLanes);
  const float* rows = call.input<float>(0, count * width);
  const Hashes hashes = hashes_of(call, 1, width);
  const Tables<int32_t> tables = changeable_tables(call, 2, hashes.tables, hashes.buckets());
  const uint64_t key = mixed(call.scalar<int64_t>(5));
  const std::unique_ptr<int32_t[]> buckets(new int32_t[hashes.tables * stride]);
  call.in_parallel(stride / kLanes, kLanes * (width + hashes.tables * hashes.per_table), [&](int64_t first, int64_t end) {
    Floats turned(width * kLanes);
    for (int64_t start = first * kLanes; start < end * kLanes; start += kLanes) {
      for (int lane = 0; lane < std::min<int64_t>(kLanes, count - start); ++lane)
        for (int64_t i = 0; i < width; ++i) turned[i * kLanes + lane] = rows[(start + lane) * width + i];
      for (int64_t table = 0; table < hashes.tables; ++table)
        *reinterpret_cast<IntLanes*>(&buckets[table * stride + start]) = hashes.of_rows(turned.data(), table);
    }
  });
  call.in_parallel(hashes.tables, 10 * count + tables.buckets, [&](int64_t first, int64_t end) {
    for (int64_t table = first; table < end; ++table) {
      std::fill_n(tables.offered + table * tables.buckets, tables.buckets, 0);
      for (int32_t neuron = 0; neuron < count; ++neuron)
        tables.offer(table, buckets[table * stride + neuron], neuron, key);
    }
  });
}
HVBENCH_FLOAT_OP("HvbenchFillTables", FillTables)
    .Input("rows: float")
    .Input("bins: int32")
    .Input("offered: resource")
    .Input("neurons: resource")
    .Input("reservoir: int32")
    .Input("key: int64");

void InsertNeurons(const Call& call) {
  const int64_t count = call.size(0, 0), table_count = call.size(0, 1), bucket_count = call.scalar<int32_t>(2);
  const int32_t *buckets = ids_below(call, 0, count * table_count, bucket_count), *neurons = call.input<int32_t>(1, count);
  const Tables<int32_t> tables = changeable_tables(call, 3, table_count, bucket_count);
  const uint64_t key = mixed(call.scalar<int64_t>(6));
  call.in_parallel(table_count, 100 * count, [&](int64_t first, int64_t end) {
    for (int64_t table = first; table < end; ++table)
      for (int64_t n = 0; n < count; ++n) {
        const int32_t bucket = buckets[n * table_count + table];
        if (!std::count(tables.begin(table, bucket), tables.end(table, bucket), neurons[n]))
          tables.offer(table, bucket, neurons[n], key);
      }
  });
}
HVBENCH_FLOAT_OP("HvbenchInsertNeurons", InsertNeurons)
    .Input("buckets: int32")
    .Input("new_neurons: int32")
    .Input("bucket_count: int32")
    .Input("offered: resource")
    .Input("neurons: resource")
    .Input("reservoir: int32")
    .Input("key: int64");

void ActiveNeurons(const Call& call) {
  enum Input { kShape, kInputs, kLabels = kInputs + 3, kBins = kLabels + 2, kOffered, kNeurons, kKeys, kSize, kReserved };
  const int64_t count = call.input<int32_t>(kShape, 2)[0], width = call.input<int32_t>(kShape, 2)[1];
  const Vectors inputs = vectors_of(call, kInputs, width), labels = places_of(call, kLabels, count);
  const Hashes hashes = hashes_of(call, kBins, width);
  const int64_t examples = inputs.examples(), size = call.scalar<int32_t>(kSize), reservoir = call.size(kNeurons, 2);
  const int64_t all_buckets = hashes.tables * hashes.buckets(), reserved = std::max(0, call.scalar<int32_t>(kReserved));
  Call::require(labels.examples() == examples && size > 0 && size <= count, "the labels or the size do not fit");
  const Tables<const int32_t> tables{call.input<int32_t>(kOffered, all_buckets),
                                     call.input<int32_t>(kNeurons, all_buckets * reservoir), hashes.buckets(), reservoir};
  const int64_t* keys = call.input<int64_t>(kKeys, examples);
  int32_t *active = call.output<int32_t>(0, {examples, size}), *buckets = call.output<int32_t>(1, {examples, hashes.tables});
  bool* is_missed = call.output<bool>(2, {labels.entries()});
  int32_t* drawn = call.output<int32_t>(3, {examples});
  call.in_parallel(examples, 10 * size + 200 * hashes.tables, [&](int64_t first, int64_t end) {
    constexpr float kAbsent = -std::numeric_limits<float>::infinity();
    std::vector<float> spread(inputs.ids ? width : 0, kAbsent);
    std::vector<int8_t> winners(hashes.tables * hashes.per_table);
    Chooser chooser(count);
    for (int64_t n = first; n < end; ++n) {
      const Vector own = inputs[n];
      int32_t* own_buckets = buckets + n * hashes.tables;
      for (int64_t i = 0; own.ids && i < own.length; ++i) spread[own.ids[i]] = own.values[i];
      hashes.of_vector(own.ids ? spread.data() : own.values, winners.data(), own_buckets);
      for (int64_t i = 0; own.ids && i < own.length; ++i) spread[own.ids[i]] = kAbsent;
      drawn[n] = chooser.choose(tables, own_buckets, hashes.tables, labels[n], mixed(keys[n]), size, reserved,
                                active + n * size, is_missed + labels.starts[n]);
    }
  });
}
HVBENCH_FLOAT_OP("HvbenchActiveNeurons", ActiveNeurons)
    .Input("shape: int32")
    .VECTOR_INPUTS("input")
    .Input("label_lengths: int32")
    .Input("labels: int32")
    .Input("bins: int32")
    .Input("offered: int32")
    .Input("neurons: int32")
    .Input("keys: int64")
    .Input("size: int32")
    .Input("reserved: int32")
    .Output("active: int32")
    .Output("buckets: int32")
    .Output("is_missed: bool")
    .Output("drawn: int32");

}  // namespace
}  // namespace hvbench
