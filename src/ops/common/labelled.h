// The base of the row ops that pick logits by class index. Their operands include `logits` and `labels`.
#pragma once
#include "math/logit_transform.h"
#include "ops/common/exp_sum.h"

namespace pkc::PKC_TARGET {

struct Classes {
  int64_t first, count;  // where these columns start, and how many the whole row has
  int64_t ignored;

  PKC_INLINE bool has(int64_t label) const { return uint64_t(label) < uint64_t(count); }
};

// Shards exchange the two leaders and a largest magnitude, which is 0 for an op with none. The picked logits follow.
constexpr int kLeaderFields = 3;

template <class C>
struct LabelledOp : RowOp {
  Classes classes;
  LogitTransform<C> transform;

  LabelledOp(Classes classes, double softcap, double temperature) : classes(classes), transform(softcap, temperature) {}

  // The label's column here, or -1 if it is ignored, out of range or in another shard.
  PKC_INLINE int64_t column_of(const Values& logits, int64_t label) const {
    const uint64_t column = uint64_t(label) - uint64_t(classes.first);
    return column < uint64_t(logits.length) && label != classes.ignored ? int64_t(column) : -1;
  }

  // Whether a row has one label, which picks a logit of these columns as it is.
  PKC_INLINE bool picks_plainly(const auto& row) const {
    return row.labels.length == 1 && !row.merged[0].present() && classes.first == 0 && !classes.has(classes.ignored) &&
           !transform.active();
  }

  PKC_INLINE C raw_logit(const Values& logits, int64_t label) const {
    const int64_t column = column_of(logits, label);
    return column < 0 ? -Format<C>::kInfinity : read<C>(logits, column);
  }

  PKC_INLINE C logit(C raw) const { return transform.active() ? applied(transform, raw) : raw; }

  PKC_INLINE C raw_gradient(C gradient, C raw) const {
    return transform.active() ? carried_back(transform, gradient, raw) : gradient;
  }

  // The k-th label's logit, whichever shard holds it. NaN for a label out of range, which a GPU and JAX let through.
  PKC_INLINE C picked(const ShardOperands& shards, int64_t k, int64_t label, C raw) const {
    if (!classes.has(label)) return Format<C>::kNan;
    return shards.merged[0].present() ? read<C>(shards.merged[0], kLeaderFields + k) : logit(raw);
  }

  PKC_INLINE void share(const auto& row, int stored) const {
    if (stored < kLeaderFields) write<C>(row.shared, stored, 0);
    for (int64_t k = 0; kLeaderFields + k < row.shared.length; ++k)
      write(row.shared, kLeaderFields + k, logit(raw_logit(row.logits, read_integer(row.labels, k))) + 0);
  }
};

}  // namespace pkc::PKC_TARGET
