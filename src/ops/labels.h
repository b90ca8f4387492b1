// The base of row ops that pick logits by class index.
#pragma once
#include "ops/shard.h"

namespace pkc::PKC_TARGET {

PKC_INLINE bool is_class(const Options& options, int64_t label) { return uint64_t(label) < uint64_t(options.classes); }

template <class C>
PKC_INLINE C class_weight(const Options& options, int64_t label) {
  return options.weights ? read<C>(options.weights + label * options.weights_step, options.weights_type) : 1;
}

template <class C>
PKC_PURE PKC_OUTLINE C transformed(LogitTransform<C> transform, C x) {
  return transform.apply(x);
}
template <class C>
PKC_PURE PKC_OUTLINE C untransformed_gradient(LogitTransform<C> transform, C gradient, C x) {
  return transform.backward(gradient, x);
}

template <class C>
struct LabelledOp : RowOp<C> {
  static constexpr bool kTransforms = true;

  LogitTransform<C> transform;

  explicit LabelledOp(const Call& call) : RowOp<C>(call), transform(call) {}

  template <class Row>
  static PKC_INLINE int64_t label(const Call& call, const Row& row, int64_t k) {
    return read_integer(row(kLabels) + k * call.operand[kLabels].step, call.operand[kLabels].type);
  }

  // The label's column here, or -1 if it is ignored, out of range or in another shard.
  static PKC_INLINE int64_t column_of(const Call& call, int64_t label) {
    const uint64_t column = uint64_t(label) - uint64_t(call.options.first_class);
    return column < uint64_t(call.width) && label != call.options.ignore_index ? int64_t(column) : -1;
  }

  template <class Row>
  static PKC_INLINE C raw_logit(const Call& call, const Row& row, int64_t column) {
    return column < 0 ? -Format<C>::kInfinity : read_at<C>(call, row, kData, column);
  }

  PKC_INLINE C logit(C raw) const { return transform.active() ? transformed(transform, raw) : raw; }

  PKC_INLINE C raw_gradient(C gradient, C raw) const {
    return transform.active() ? untransformed_gradient(transform, gradient, raw) : gradient;
  }

  // The k-th label's logit, whichever shard holds it. NaN for a label out of range, which only a GPU lets through.
  template <class Row>
  PKC_INLINE C picked(const Call& call, const Row& row, int64_t k, int64_t label, C raw) const {
    if (!is_class(call.options, label)) return Format<C>::kNan;
    return call.options.step == Step::Finish ? read_at<C>(call, row, kLeaders, kLeaderFields + k) : logit(raw);
  }

  template <class Row>
  PKC_INLINE C shared_pick(const Call& call, const Row& row, int64_t k) const {
    return logit(raw_logit(call, row, column_of(call, label(call, row, k))));
  }
};

}  // namespace pkc::PKC_TARGET
