// Merges what two shards found in their first pass.
#pragma once
#include "shapes/map.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

// `first` is also the merge of a largest magnitude, or of a picked logit.
template <class C>
struct MergeLeaders : MapOp {
  struct Operands {
    Input first_of_one, second_of_one, first_of_other, second_of_other;
    Output first, second;
  };

  template <class V>
  PKC_INLINE auto operator()(V first_of_one, V second_of_one, V first_of_other, V second_of_other) const {
    TopTwo<V> top{{first_of_one, second_of_one}};
    top.merge({{first_of_other, second_of_other}});
    return tuple(top.result().first, top.result().second);
  }
};

}  // namespace pkc::PKC_TARGET
