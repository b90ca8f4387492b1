// Built for the baseline processor alone, whose vectors keep up with memory here.
#include "cpu/runtime/exact.h"

#include <cmath>
#include <tuple>
#include <utility>

#include "core/element.h"
#include "cpu/loops/copy.h"

namespace pkc::cpu {
namespace {
using namespace PKC_TARGET;

constexpr int kOutput = 4;
constexpr int kBlock = 256;

// Calls use(zero of the C++ type). 16-bit floats come as their bits.
void with_stored_type(Type type, auto use) {
  switch (type) {
    case Type::Float32: return use(float());
    case Type::Float64: return use(double());
    case Type::Int8: return use(int8_t());
    case Type::Int16: return use(int16_t());
    case Type::Int32: return use(int32_t());
    case Type::Int64: return use(int64_t());
    case Type::BFloat16:
    case Type::Float16: return use(uint16_t());
    default: return use(uint8_t());
  }
}

void with_size(Type type, auto use) {
  switch (size_of(type)) {
    case 1: return use(uint8_t());
    case 2: return use(uint16_t());
    case 4: return use(uint32_t());
    default: return use(uint64_t());
  }
}

// Up to kBlock elements of one operand, side by side as values of type T. An unsigned T holds an element's bits.
template <class T>
class Block {
 public:
  Block() {}  // which leaves the values unset

  PKC_OUTLINE const T* read(const Operand& operand, const char* at, int64_t count) {
    if (lies_as_block(operand)) return reinterpret_cast<const T*>(at);
    if (operand.step == 0 && at == repeated_ && count <= repeats_) return values_;
    repeated_ = at;
    repeats_ = count;
    const auto each = [&, step = operand.step](auto convert) {
      for (int64_t i = 0; i < count; ++i) values_[i] = T(convert(at + i * step));
    };
    if constexpr (std::is_unsigned_v<T>)
      each(fetch<T>);
    else if (operand.type == Type::BFloat16)
      each([](const char* from) { return from_bfloat16(fetch<uint16_t>(from)); });
    else if (operand.type == Type::Float16)
      each([](const char* from) { return from_float16(fetch<uint16_t>(from)); });
    else
      with_stored_type(operand.type, [&]<class Stored>(Stored) { each(fetch<Stored>); });
    return values_;
  }

  T* begin_write(const Operand& operand, char* at) {
    return lies_as_block(operand) ? reinterpret_cast<T*>(at) : values_;
  }

  PKC_OUTLINE void end_write(const Operand& operand, char* at, int64_t count) const {
    if (lies_as_block(operand)) return;
    const auto each = [&, step = operand.step](auto convert) {
      for (int64_t i = 0; i < count; ++i) put(at + i * step, convert(values_[i]));
    };
    if constexpr (std::is_unsigned_v<T>)
      each([](T value) { return value; });
    else if (operand.type == Type::BFloat16)
      each([](T value) { return to_bfloat16(float(value)); });
    else if (operand.type == Type::Float16)
      each([](T value) { return to_float16(float(value)); });
    else if (operand.type == Type::Bool)
      each([](T value) { return uint8_t(value != 0); });
    else
      with_stored_type(operand.type, [&]<class Stored>(Stored) { each([](T value) { return Stored(value); }); });
  }

 private:
  static bool lies_as_block(const Operand& operand) {
    constexpr Type kOwn = std::is_integral_v<T> ? Type::Int64 : sizeof(T) == 4 ? Type::Float32 : Type::Float64;
    return operand.step == sizeof(T) && (std::is_unsigned_v<T> || operand.type == kOwn);
  }

  T values_[kBlock];
  const char* repeated_ = nullptr;  // the element that fills the block
  int64_t repeats_ = 0;
};

template <class Result>
void map_block(auto function, int64_t count, Result* results, const auto*... inputs) {
  for (int64_t i = 0; i < count; ++i) results[i] = Result(function(inputs[i]...));
}

template <class Result, class... Inputs, size_t... Slot>
void map_part(const Call& call, auto function, std::index_sequence<Slot...>, int64_t first_row, int64_t end_row,
              int64_t begin, int64_t end) {
  Progress progress;
  Block<Result> results;
  std::tuple<Block<Inputs>...> inputs;
  for (int64_t row = first_row; row < end_row; ++row)
    for (int64_t column = begin; column < end; column += kBlock) {
      const int64_t count = min<int64_t>(kBlock, end - column);
      const auto start = [&](int slot) { return call.row_start(slot, row) + column * call.operand[slot].step; };
      char* out = start(kOutput);
      map_block(function, count, results.begin_write(call.operand[kOutput], out),
                std::get<Slot>(inputs).read(call.operand[Slot], start(Slot), count)...);
      results.end_write(call.operand[kOutput], out, count);
      progress.add(count);
    }
}

// Applies a function of values of the types Inputs to each element, with threads.
template <class Result, class... Inputs>
void map(const Call& call, auto function) {
  split_elements(call, task_count(call.rows * call.width), [&](auto... part) {
    map_part<Result, Inputs...>(call, function, std::index_sequence_for<Inputs...>(), part...);
  });
}

// T holds every value of the data's type.
template <class T>
void compare_or_choose(const Call& call, Exact operation) {
  switch (operation) {
    case Exact::Equal: return map<uint8_t, T, T>(call, [](T a, T b) { return a == b; });
    case Exact::NotEqual: return map<uint8_t, T, T>(call, [](T a, T b) { return a != b; });
    case Exact::Less: return map<uint8_t, T, T>(call, [](T a, T b) { return a < b; });
    case Exact::LessOrEqual: return map<uint8_t, T, T>(call, [](T a, T b) { return a <= b; });
    case Exact::Maximum: return map<T, T, T>(call, [](T a, T b) { return (a > b) | (a != a) ? a : b; });
    case Exact::Minimum: return map<T, T, T>(call, [](T a, T b) { return (a < b) | (a != a) ? a : b; });
    case Exact::Threshold: return map<T, T, T, T, T>(call, [](T a, T b, T c, T d) { return a <= b ? c : d; });
    default:
      if constexpr (std::is_integral_v<T>)
        return map<T, T>(call, [](T a) { return a < 0 ? -uint64_t(a) : uint64_t(a); });
      else
        return map<T, T>(call, [](T a) { return std::abs(a); });
  }
}

// Unsigned arithmetic wraps round.
void of_integers(const Call& call, auto function) {
  map<int64_t, int64_t, int64_t>(call, [&](int64_t a, int64_t b) { return function(uint64_t(a), uint64_t(b)); });
}

// Masks are the common case, and need no widening.
void of_bits(const Call& call, auto function) {
  const bool are_bytes = call.operand[0].type == Type::Bool && call.operand[1].type == Type::Bool;
  are_bytes ? map<uint8_t, uint8_t, uint8_t>(call, function) : of_integers(call, function);
}

void find_offsets(const Call& call, ExactParams params) {
  const auto offset = [params](int64_t index) {
    if (index == params.ignored && params.stride == 0) return int64_t(0);
    if (index < params.least || index >= params.end) throw BadIndex();
    return (index < 0 ? index + params.end : index) * params.stride;
  };
  if (!call.has(1)) return map<int64_t, int64_t>(call, offset);
  map<int64_t, int64_t, int64_t>(call, [&](int64_t index, int64_t before) { return before + offset(index); });
}

template <int Size>
void move_indexed(const Call& call, bool gathers) {
  const int64_t offset_step = call.operand[0].step, from_step = call.operand[1].step;
  const int64_t to_step = call.operand[kOutput].step;
  const auto part = [&](int64_t first_row, int64_t end_row, int64_t begin, int64_t end) {
    Progress progress;
    // A row that has one offset moves whole.
    const int64_t count = offset_step == 0 ? end - begin : 1;
    for (int64_t row = first_row; row < end_row; ++row) {
      const char *offsets = call.row_start(0, row), *from = call.row_start(1, row);
      char* to = call.row_start(kOutput, row);
      for (int64_t column = begin; column < end; column += count) {
        const int64_t offset = fetch<int64_t>(offsets + column * offset_step);
        copy_elements<Size>(to + column * to_step + (gathers ? 0 : offset), to_step,
                            from + column * from_step + (gathers ? offset : 0), from_step, count);
      }
      progress.add(end - begin);
    }
  };
  split_elements(call, gathers ? task_count(call.rows * call.width) : 1, part);
}

}  // namespace

void run_exact(const Call& call) {
  const auto params = *static_cast<const ExactParams*>(call.params);
  const Type type = call.operand[0].type, result_type = call.operand[kOutput].type;
  switch (params.operation) {
    case Exact::Convert: return map<int64_t, int64_t>(call, [](int64_t a) { return a; });
    case Exact::Add: return of_integers(call, [](auto a, auto b) { return a + b; });
    case Exact::Subtract: return of_integers(call, [](auto a, auto b) { return a - b; });
    case Exact::Multiply: return of_integers(call, [](auto a, auto b) { return a * b; });
    case Exact::And: return of_bits(call, [](auto a, auto b) { return a & b; });
    case Exact::Or: return of_bits(call, [](auto a, auto b) { return a | b; });
    case Exact::Xor: return of_bits(call, [](auto a, auto b) { return a ^ b; });
    case Exact::Offset: return find_offsets(call, params);
    case Exact::Where:
      return with_size(result_type, [&]<class Bits>(Bits) {
        map<Bits, uint8_t, Bits, Bits>(call, [](uint8_t a, Bits b, Bits c) { return a ? b : c; });
      });
    case Exact::Gather:
    case Exact::Scatter:
      return with_size(result_type,
                       [&](auto bits) { move_indexed<sizeof bits>(call, params.operation == Exact::Gather); });
    default:
      if (type >= Type::Bool) return compare_or_choose<int64_t>(call, params.operation);
      if (type == Type::Float64) return compare_or_choose<double>(call, params.operation);
      return compare_or_choose<float>(call, params.operation);
  }
}

}  // namespace pkc::cpu
