// A head of keys or values, packed a chunk of keys at a time, and only when a chunk is first needed.
#pragma once
#include "cpu/loops/tile.h"
#include "cpu/loops/workers.h"

namespace pkc::PKC_TARGET {

PKC_INLINE int64_t whole_panels(int64_t columns) { return ceil_div(columns, kTileColumns) * kTileColumns; }

class KeyPanels {
 public:
  // With `transposed`, the keys lie across the lanes. Unless it `keeps` chunks, they share one small buffer.
  KeyPanels(Arena& arena, int64_t keys, int64_t width, bool transposed, bool keeps)
      : chunk_keys(keeps ? 256 : max(32, kTileColumns)),
        keys_(keys),
        width_(width),
        transposed_(transposed),
        keeps_(keeps) {
    const int64_t most = min(chunk_keys, keys);
    chunk_reals_ = transposed ? (width + 1) * whole_panels(most) : (most + 1) * whole_panels(width);
    const int64_t chunks = keeps ? ceil_div(keys, chunk_keys) : 1;
    buffer_ = arena.take<Real>(chunks, chunk_reals_);
    is_packed_ = arena.take<bool>(chunks, 1);
  }

  void start(const Matrix& head) {
    head_ = head;
    if (keeps_) memset(is_packed_, 0, ceil_div(keys_, chunk_keys));
  }

  const Matrix& head() const { return head_; }

  // `first` is a multiple of `chunk_keys`.
  Panels<kTileColumns> chunk(int64_t first) {
    const int64_t count = min(chunk_keys, keys_ - first);
    const int64_t number = keeps_ ? first / chunk_keys : 0;
    const Panels<kTileColumns> panels(buffer_ + number * chunk_reals_, transposed_ ? width_ : count);
    if (keeps_ && is_packed_[number]) return panels;
    is_packed_[number] = true;
    const Matrix rows = head_.from(first, 0);
    transposed_ ? panels.fill(rows.transposed(), count) : panels.fill(rows, width_);
    ahead = Ahead(head_.from(first + count, 0), min(chunk_keys, keys_ - first - count), width_);
    return panels;
  }

  const int64_t chunk_keys;
  Ahead ahead;  // the chunk that will be packed next

 private:
  const int64_t keys_, width_;
  const bool transposed_, keeps_;
  int64_t chunk_reals_;
  Real* buffer_;
  bool* is_packed_;
  Matrix head_;
};

}  // namespace pkc::PKC_TARGET
