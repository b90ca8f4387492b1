// The ports of a row op: its inputs, with the logits transformed, and its output, with the gradient carried back.
#pragma once
#include "cpu/io/port.h"
#include "cpu/loops/row_passes.h"
#include "cpu/loops/schedule.h"

namespace pkc::PKC_TARGET {

template <class V>
struct RowBuffers {
  Buffer<V> in[3], raw, out;
};

struct NothingAhead {
  PKC_INLINE int64_t operator()(int) const { return 0; }
};

template <class V, int InputCount>
class RowPorts {
 public:
  using C = Scalar<V>;

  RowPorts() = default;
  // Several of these may share the buffers, each from its own `offset`.
  PKC_INLINE RowPorts(const Call& call, const LogitTransform<C>* transform, bool across, RowBuffers<V>& buffers,
                      int64_t offset = 0)
      : call_(&call), transforms_(transform), out_(call, kOut, across, buffers.out.data + offset, transform) {
    unbuffered_ = out_.unbuffered();
    PKC_UNROLL
    for (int i = 0; i < InputCount; ++i) {
      in_[i] = {call, kData + i, across, buffers.in[i].data + offset, i == 0 ? transform : nullptr};
      unbuffered_ &= in_[i].unbuffered();
    }
    if (transform) raw_ = {call, kData, across, buffers.raw.data + offset};
  }

  PKC_INLINE bool unbuffered() const { return unbuffered_; }

  // `ahead` gives the prefetch distance of a slot.
  template <int Count = InputCount, class Ahead = NothingAhead>
  PKC_INLINE Piece<V> read(RowRun::Row row, int64_t column, Window window, Ahead ahead = {}) {
    Piece<V> piece;
    piece.count = Port<V>::elements(window);
    piece.across = window.across;
    PKC_UNROLL
    for (int i = 0; i < Count; ++i) piece.in[i] = in_[i].read(at(row, kData + i, column), window, ahead(kData + i));
    return piece;
  }

  template <class Op>
  PKC_INLINE void map(const Op& op, const Finish<V>& finish, RowRun::Row row, int64_t column, Window window,
                      bool past_cache) {
    Piece<V> piece = read(row, column, window);
    piece.out[0] = out_.begin_write(at(row, kOut, column), window), piece.past_cache = past_cache && out_.unbuffered();
    map_pass(op, piece, finish);
    if (Op::kTransforms && transforms_) out_.carry_back(raw_.read(at(row, kData, column), window), window);
    out_.end_write(at(row, kOut, column), window);
  }

  // The same two steps for a caller that reads and writes the buffers itself.
  PKC_INLINE void fill_buffers(RowRun::Row row, Window window) {
    PKC_UNROLL
    for (int i = 0; i < InputCount; ++i)
      if (call_->has(kData + i)) in_[i].read_buffered(row(kData + i), window);
  }
  PKC_INLINE void empty_buffer(RowRun::Row row, Window window) {
    if (transforms_) out_.carry_back(raw_.read(row(kData), window), window);
    out_.scatter(row(kOut), window);
  }

 private:
  PKC_INLINE char* at(RowRun::Row row, int slot, int64_t column) const {
    return row(slot) + column * call_->operand[slot].step;
  }

  const Call* call_;
  bool transforms_, unbuffered_;
  Port<V> in_[InputCount], raw_, out_;
};

template <class Op>
PKC_INLINE auto transform_of(const Op& op) {
  if constexpr (Op::kTransforms)
    return op.transform.active() ? &op.transform : nullptr;
  else
    return nullptr;
}

// The gradient of an ignored row.
inline void write_zeros(const Call& call, RowRun::Row row) {
  const Operand& out = call.operand[kOut];
  const int size = size_of(out.type);
  if (out.step == size)
    memset(row(kOut), 0, size_t(call.width * size));
  else
    for (int64_t i = 0; i < call.width; ++i) write(row(kOut) + i * out.step, out.type, 0.f);
}

}  // namespace pkc::PKC_TARGET
