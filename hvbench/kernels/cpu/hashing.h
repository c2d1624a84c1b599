// Densified winner-take-all hashes, and tables of neurons under them. docs/sparse.md describes both.
#pragma once

#include <limits>

#include "sparse.h"

namespace hvbench {

constexpr int kBinSize = 8, kBitsPerHash = 3, kMostProbes = 100;
typedef int32_t IntLanes __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

inline uint64_t mixed(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
  x = (x ^ x >> 27) * 0x94d049bb133111ebu;
  return x ^ x >> 31;
}

// From 0 to `bound` - 1. It depends on nothing but its arguments.
inline int32_t draw(uint64_t key, uint64_t number, int64_t bound) {
  return (mixed(key + 0x9e3779b97f4a7c15u * (number + 1)) >> 32) * bound >> 32;
}

struct Hashes {
  const int32_t* bins;  // [tables, per_table, kBinSize] coordinates
  int64_t tables, per_table;

  int64_t buckets() const { return int64_t{1} << kBitsPerHash * per_table; }

  // Coordinates that a sparse vector lacks are -infinity in `values`. `winners` is scratch, one for each bin.
  void of_vector(const float* values, int8_t* winners, int32_t* buckets) const {
    const int64_t count = tables * per_table;
    for (int64_t bin = 0; bin < count; ++bin) {
      float best = -std::numeric_limits<float>::infinity();
      int winner = -1;
      for (int place = 0; place < kBinSize; ++place) {
        const float value = values[bins[bin * kBinSize + place]];
        winner = value > best ? place : winner;
        best = value > best ? value : best;
      }
      winners[bin] = winner;
    }
    for (int64_t table = 0; table < tables; ++table) {
      buckets[table] = 0;
      for (int64_t bin = table * per_table; bin < (table + 1) * per_table; ++bin) {
        int winner = winners[bin];
        for (int probe = 0; winner < 0 && probe < kMostProbes; ++probe) winner = winners[draw(bin, probe, count)];
        buckets[table] = buckets[table] * kBinSize + std::max(winner, 0);
      }
    }
  }

  // Of kLanes dense rows at once, which `turned` holds coordinate by coordinate.
  IntLanes of_rows(const float* turned, int64_t table) const {
    IntLanes buckets = {};
    const int32_t* own = bins + table * per_table * kBinSize;
    for (int hash = 0; hash < per_table; ++hash, own += kBinSize) {
      Lanes best = lanes_at(turned + int64_t{own[0]} * kLanes);
      IntLanes winners = {};
      for (int place = 1; place < kBinSize; ++place) {
        const Lanes values = lanes_at(turned + int64_t{own[place]} * kLanes);
        winners = values > best ? IntLanes{} + place : winners;
        best = values > best ? values : best;
      }
      buckets = buckets * kBinSize + winners;
    }
    return buckets;
  }
};

template <class Int>
struct Tables {
  Int* offered;  // [tables, buckets]: how many neurons each bucket was offered
  Int* neurons;  // [tables, buckets, reservoir]
  int64_t buckets, reservoir;

  Int* begin(int64_t table, int32_t bucket) const { return neurons + (table * buckets + bucket) * reservoir; }
  Int* end(int64_t table, int32_t bucket) const {
    return begin(table, bucket) + std::clamp<int64_t>(offered[table * buckets + bucket], 0, reservoir);
  }

  // Reservoir sampling: each neuron that was offered has the same chance to be in the bucket.
  void offer(int64_t table, int32_t bucket, int32_t neuron, uint64_t key) const {
    const int64_t before = static_cast<uint32_t>(offered[table * buckets + bucket]++);
    const uint32_t place = before < reservoir ? before : draw(key + table, neuron, before + 1);
    if (place < reservoir) begin(table, bucket)[place] = neuron;
  }
};

// Chooses one example's neurons after another's.
class Chooser {
 public:
  explicit Chooser(int64_t neuron_count) : votes_(neuron_count) {}

  // The labels first, then the neurons in most of the buckets while more than `reserved` places are free, then any.
  // Returns how many are of that last kind. `is_missed` is for each label.
  int64_t choose(const Tables<const int32_t>& tables, const int32_t* buckets, int64_t table_count, Vector labels,
                 uint64_t key, int64_t size, int64_t reserved, int32_t* active, bool* is_missed) {
    found_.clear();
    for (int64_t table = 0; table < table_count; ++table) __builtin_prefetch(tables.begin(table, buckets[table]));
    for (int64_t table = 0; table < table_count; ++table)
      for (const int32_t *own = tables.begin(table, buckets[table]), *end = tables.end(table, buckets[table]);
           own < end; ++own) {
        if (static_cast<uint32_t>(*own) >= votes_.size()) continue;
        if (!votes_[*own]) found_.push_back(*own);
        votes_[*own] += votes_[*own] < kMostVotes;
      }
    int64_t taken = 0, limit = size;
    const auto take = [&](int32_t neuron) {
      if (taken >= limit || votes_[neuron] == kTaken) return;
      votes_[neuron] = kTaken;
      active[taken++] = neuron;
    };
    for (int64_t i = 0; i < labels.length; ++i) is_missed[i] = !votes_[labels.ids[i]];
    for (int64_t i = 0; i < labels.length; ++i) take(labels.ids[i]);

    limit = size - reserved;
    int64_t with_votes[kTaken + 1] = {};
    for (const int32_t neuron : found_) ++with_votes[votes_[neuron]];
    int enough = kMostVotes;
    for (int64_t above = taken; enough > 1 && above + with_votes[enough] < limit; --enough) above += with_votes[enough];
    for (const int32_t neuron : found_)
      if (votes_[neuron] > enough) take(neuron);
    for (const int32_t neuron : found_)
      if (votes_[neuron] == enough) take(neuron);

    const int64_t drawn = size - taken;
    limit = size;
    for (uint64_t attempt = 0; taken < size; ++attempt) take(draw(key, attempt, votes_.size()));

    for (const int32_t neuron : found_) votes_[neuron] = 0;
    for (int64_t i = 0; i < size; ++i) votes_[active[i]] = 0;
    return drawn;
  }

 private:
  static constexpr int kTaken = 255, kMostVotes = 254;
  std::vector<uint8_t> votes_;
  std::vector<int32_t> found_;
};

}  // namespace hvbench
