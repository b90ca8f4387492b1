// Turns a window of any operand into a stream. What lanes cannot read or write in place (other types, strides, short
// rows, transformed logits) passes through a small buffer, so that the passes themselves meet only streams.
#pragma once
#include "cpu/io/stream.h"
#include "ops/softcap.h"

namespace pkc::PKC_TARGET {

// `runs` runs of `length` elements. Laid along, they follow each other through the lanes. Laid across, each run is one
// vector: a column of up to kLanes rows.
struct Window {
  int64_t runs, length;
  bool across;
};

template <class V>
struct Buffer {
  static constexpr int64_t kCapacity = 16384 / sizeof(Scalar<V>);
  alignas(kCacheLine) Scalar<V> data[kCapacity + 2 * kLanes<V>];  // room for a skew, and for the last vector whole
};

template <class V>
class Port {
 public:
  using C = Scalar<V>;

  Port() = default;
  PKC_INLINE Port(const Call& call, int slot, bool across, C* buffer, const LogitTransform<C>* transform = nullptr)
      : type_(call.operand[slot].type), buffer_(buffer), transform_(transform), held_(nullptr) {
    const int64_t column_step = call.operand[slot].step, row_step = call.operand[slot].stride[call.rank - 1];
    step_ = across ? row_step : column_step, run_step_ = across ? column_step : row_step;
    contiguous_ = is_direct<V>(type_) && (step_ == size_of(type_) || kLanes<V> == 1);
    // Only the second input and output, the masks, have loops that take booleans.
    in_place_ = contiguous_ && !transform && (type_ != Type::Bool || slot == kSecond || slot == kSecondOut);
  }

  // Whether a single run, however long, needs no buffer.
  PKC_INLINE bool unbuffered() const { return in_place_ || type_ == Type::Absent; }

  // Whether this window needs none.
  PKC_INLINE bool fits(Window window) const {
    if (window.across) return in_place_ && window.length == kWidth;
    return in_place_ && (window.runs == 1 || run_step_ == window.length * step_);
  }

  PKC_INLINE Stream<V> read(char* at, Window window, int64_t ahead = 0) {
    static constexpr C kZeros[kLanes<V>] = {};
    if (type_ == Type::Absent) return {const_cast<char*>(reinterpret_cast<const char*>(kZeros)), 0, 0, kTypeOf<V>};
    return fits(window) ? stream_at(at, window, ahead) : read_buffered(at, window, ahead);
  }

  PKC_INLINE Stream<V> read_buffered(char* at, Window window, int64_t ahead = 0) {
    if (at != held_ || window.runs != held_runs_ || window.length != held_length_) {
      gather(at, window, ahead);
      held_ = at, held_runs_ = window.runs, held_length_ = window.length;
    }
    return buffered();
  }

  PKC_INLINE Stream<V> begin_write(char* at, Window window) const {
    if (type_ == Type::Absent) return {nullptr, 0, 0, type_};
    return fits(window) ? stream_at(at, window, 0) : buffered();
  }

  PKC_INLINE void end_write(char* at, Window window) const {
    if (type_ != Type::Absent && !fits(window)) scatter(at, window);
  }

  __attribute__((noinline)) void scatter(char* at, Window window) const {
    if (transposes(window))
      with_direct_type<V>(type_, [&](auto tag) { scatter_transposed<tag()>(at, window); });
    else if (contiguous_)
      with_direct_type<V>(type_, [&](auto tag) { scatter_vectors<tag()>(at, window); });
    else
      each_element(at, window, [type = type_](char* to, C& value) { write(to, type, value); });
  }

  // For an output with a transform, before it leaves the buffer. `raw` is the logits before their transform.
  __attribute__((noinline)) void carry_back(Stream<V> raw, Window window) const {
    Stream<V> in = buffered(), out = in;
    sweep<V>(elements(window), 0, [&](auto w, auto live) PKC_LAMBDA {
      using W = decltype(w);
      const W gradient = in.template load<W, false>(live);
      out.template store<false>(transform_->backward(gradient, raw.template load<W, false>(live)), live);
    });
  }

  static PKC_INLINE int64_t elements(Window window) { return window.runs * pitch(window); }

 private:
  static constexpr int kWidth = kLanes<V>;

  static PKC_INLINE int64_t pitch(Window window) { return window.across ? kWidth : window.length; }

  PKC_INLINE Stream<V> stream_at(char* at, Window window, int64_t ahead) const {
    return {at, window.across ? run_step_ : step_ * kWidth, ahead, type_};
  }
  PKC_INLINE Stream<V> buffered() const { return {reinterpret_cast<char*>(buffer_), sizeof(V), 0, kTypeOf<V>}; }

  PKC_INLINE bool transposes(Window window) const {
    return window.across && kWidth > 1 && is_direct<V>(type_) && run_step_ == size_of(type_);
  }

  __attribute__((noinline)) void gather(char* at, Window window, int64_t ahead) const {
    if (transform_ && contiguous_ && window.runs == 1 && !window.across && type_ != Type::Bool)
      return apply_transform(stream_at(at, window, ahead), window);
    if (transposes(window))
      with_direct_type<V>(type_, [&](auto tag) { gather_transposed<tag()>(at, window); });
    else if (contiguous_)
      with_direct_type<V>(type_, [&](auto tag) { gather_vectors<tag()>(at, window); });
    else
      gather_elements(at, window);
    if (transform_) apply_transform(buffered(), window);
  }

  __attribute__((noinline)) void apply_transform(Stream<V> in, Window window) const {
    const LogitTransform<C> transform = *transform_;
    Stream<V> out = buffered();
    sweep<V>(elements(window), 0, [&](auto w, auto live) PKC_LAMBDA {
      using W = decltype(w);
      in.template prefetch<W, 2>();
      out.template store<false>(transform.apply(in.template load<W, false>(live)), live);
    });
  }

  static PKC_INLINE V vector_at(const C* from) {
    return Memory<V>::template load<kTypeOf<V>>(reinterpret_cast<const char*>(from), Full{});
  }
  static PKC_INLINE void set_vector(C* to, V value) {
    Memory<V>::template store<kTypeOf<V>>(reinterpret_cast<char*>(to), value, Full{});
  }

  template <class Move>
  PKC_INLINE void each_vector_of(char* at, Window window, Move move) const {
    const int64_t step = step_, run_step = run_step_;
    C* held = buffer_;
    for (int64_t run = 0; run < window.runs; ++run, at += run_step, held += pitch(window)) {
      int64_t i = 0;
      for (; i + kWidth <= window.length; i += kWidth) move(at + i * step, held + i, Full{});
      if (i < window.length) move(at + i * step, held + i, int(window.length - i));
    }
  }
  template <Type T>
  void gather_vectors(char* at, Window window) const {
    each_vector_of(at, window, [](char* from, C* to, auto live) PKC_LAMBDA {
      set_vector(to, Memory<V>::template load<T>(from, live));
    });
  }
  template <Type T>
  void scatter_vectors(char* at, Window window) const {
    each_vector_of(at, window, [](char* to, C* from, auto live) PKC_LAMBDA {
      Memory<V>::template store<T>(to, vector_at(from), live);
    });
  }

  template <Type T>
  void gather_transposed(const char* at, Window window) const {
    const int64_t step = step_;
    C* held = buffer_;
    for (int64_t left = window.runs; left > 0; left -= kWidth, at += kWidth * size_of(T), held += kWidth * kWidth) {
      const int columns = int(min<int64_t>(left, kWidth));
      V tile[kWidth];
      PKC_UNROLL
      for (int i = 0; i < kWidth; ++i)
        tile[i] = i < window.length ? Memory<V>::template load<T>(at + i * step, columns) : V(0);
      Memory<V>::transpose(tile);
      PKC_UNROLL
      for (int i = 0; i < kWidth; ++i)
        if (i < columns) set_vector(held + i * kWidth, tile[i]);
    }
  }
  template <Type T>
  void scatter_transposed(char* at, Window window) const {
    const int64_t step = step_;
    const C* held = buffer_;
    for (int64_t left = window.runs; left > 0; left -= kWidth, at += kWidth * size_of(T), held += kWidth * kWidth) {
      const int columns = int(min<int64_t>(left, kWidth));
      V tile[kWidth];
      PKC_UNROLL
      for (int i = 0; i < kWidth; ++i) tile[i] = i < columns ? vector_at(held + i * kWidth) : V(0);
      Memory<V>::transpose(tile);
      PKC_UNROLL
      for (int i = 0; i < kWidth; ++i)
        if (i < window.length) Memory<V>::template store<T>(at + i * step, tile[i], columns);
    }
  }

  template <class Move>
  PKC_INLINE void each_element(char* at, Window window, Move move) const {
    const int64_t step = step_, run_step = run_step_;
    C* held = buffer_;
    for (int64_t run = 0; run < window.runs; ++run, at += run_step, held += pitch(window))
      for (int64_t i = 0; i < window.length; ++i) move(at + i * step, held[i]);
  }
  void gather_elements(char* at, Window window) const {
    if (window.across) memset(buffer_, 0, size_t(elements(window)) * sizeof(C));  // the lanes with no row
    if (is_direct<V>(type_))
      with_direct_type<V>(type_, [&](auto tag) {
        constexpr Type kType = tag();
        each_element(at, window, [](char* from, C& to) { to = Memory<C>::template load<kType>(from, Full{}); });
      });
    else if (type_ == Type::Float64)
      each_element(at, window, [](char* from, C& to) { to = C(fetch<double>(from)); });
    else
      each_element(at, window, [type = type_](char* from, C& to) { to = read_other<C>(from, type); });
  }

  Type type_;
  bool contiguous_, in_place_;
  int64_t step_, run_step_;
  C* buffer_;
  const LogitTransform<C>* transform_;
  const char* held_;  // the window that the buffer holds, which a later pass or a repeated bias need not fetch again
  int64_t held_runs_, held_length_;
};

}  // namespace pkc::PKC_TARGET
