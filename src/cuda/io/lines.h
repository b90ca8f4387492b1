// One row of each of an op's inputs and outputs, and the step that maps a pack or an element of them.
#pragma once
#include "cuda/io/pack.h"

namespace pkc::PKC_TARGET {

// Packs need contiguous columns, in the data's type or float32, or boolean for a mask.
template <Type T>
bool moves_in_packs(const auto& call) {
  if (call.in_double || call.operand[0].type != T) return false;
  for (int slot = 0; slot < call.declared->inputs + call.declared->outputs; ++slot) {
    const Operand& operand = call.operand[slot];
    const Role role = call.declared->role[slot];
    const bool is_mask = operand.type == Type::Bool && (role == Role::MaskInput || role == Role::MaskOutput);
    const bool has_pack = operand.type == T || operand.type == Type::Float32 || is_mask;
    const bool moves =
        role == Role::RepeatedInput ? operand.step == 0 : has_pack && operand.step == size_of(operand.type);
    if (call.has(slot) && !moves) return false;
  }
  return true;
}

// In a kernel compiled for data of type T. The branches on an operand's type are uniform.
template <class Op, Type T>
class Lines {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  PKC_IN_KERNEL Lines(const CallFor<Op>& call, int64_t row) : call_(call) {
    each_index<kMoved>([&](int slot) { start_[slot] = call.row_start(slot, row); });
  }

  PKC_IN_KERNEL char* at(int slot, int64_t column) const { return start_[slot] + column * call_.operand[slot].step; }
  PKC_IN_KERNEL C element(int slot, int64_t column) const {
    return call_.has(slot) ? read<C>(at(slot, column), call_.operand[slot].type) : 0;
  }

  // Returns use(data, the other inputs...), with Count arguments.
  template <int Count>
  PKC_IN_KERNEL auto with_element(int64_t column, C data, auto use) const {
    return with_indices<Count - 1>([&](auto... i) { return use(data, element(i + 1, column)...); });
  }

  // Calls use(k, data[k], the other inputs...) for each element of a pack.
  template <int Count>
  PKC_IN_KERNEL void each_of_pack(int64_t column, const float (&data)[N], auto use) const {
    float others[Count][N];
    each_index<Count - 1>([&](auto i) { load<i + 1>(column, others[i]); });
    PKC_UNROLL
    for (int k = 0; k < N; ++k) with_indices<Count - 1>([&](auto... i) { use(k, data[k], others[i][k]...); });
  }

  // Keeps what map(k, inputs...) gives for each element of a pack.
  template <int Results>
  PKC_IN_KERNEL void map_pack(int64_t column, const float (&data)[N], float (&results)[Results][N], auto map) const {
    each_of_pack<kInputs<Op>>(column, data, [&](int k, auto... inputs) {
      const auto values = tuple(map(k, inputs...));
      each_index<Results>([&](auto i) { results[i][k] = get<i>(values); });
    });
  }

  template <int Results>
  PKC_IN_KERNEL void store_pack(int64_t column, const float (&results)[Results][N]) const {
    each_index<kOutputs<Op>>([&](auto i) { store<kInputs<Op> + i>(column, results[i]); });
  }

  PKC_IN_KERNEL void store_element(int64_t column, const auto& results) const {
    each_index<kOutputs<Op>>([&](auto i) {
      constexpr int kSlot = kInputs<Op> + i;
      if (kRole<Op, kSlot> != Role::MaskOutput || call_.has(kSlot))
        write(at(kSlot, column), call_.operand[kSlot].type, get<i>(results));
    });
  }

 private:
  static constexpr int kMoved = kInputs<Op> + kOutputs<Op>;

  template <int Slot>
  PKC_IN_KERNEL void load(int64_t column, float (&values)[N]) const {
    const Type type = call_.operand[Slot].type;
    const char* start = start_[Slot];
    if constexpr (kRole<Op, Slot> == Role::RepeatedInput) {
      const float value = element(Slot, 0);
      PKC_UNROLL
      for (float& each : values) each = value;
    } else if (type == T) {
      Pack<T>::load(start + column * size_of(T)).unpack(values);
    } else if (kRole<Op, Slot> == Role::MaskInput && type == Type::Bool) {
      Stored<Type::Bool, N>::load(start + column).unpack(values);
    } else if (T != Type::Float32 && type != Type::Absent) {
      Stored<Type::Float32, N>::load(start + column * 4).unpack(values);
    } else {
      Pack<T>{}.unpack(values);
    }
  }

  template <int Slot>
  PKC_IN_KERNEL void store(int64_t column, const float (&values)[N]) const {
    char* start = start_[Slot];
    if constexpr (kRole<Op, Slot> == Role::MaskOutput) {
      if (call_.has(Slot)) Stored<Type::Bool, N>::pack(values).store(start + column);
    } else if (T == Type::Float32 || call_.operand[Slot].type == T) {
      Pack<T>::pack(values).store(start + column * size_of(T));
    } else {
      Stored<Type::Float32, N>::pack(values).store(start + column * 4);
    }
  }

  const CallFor<Op>& call_;
  char* start_[kMoved];
};

}  // namespace pkc::PKC_TARGET
