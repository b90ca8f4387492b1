// How many blocks a recurrence gets, and where their buffers lie.
#pragma once
#include "shapes/recurrence_walk.h"

namespace pkc::PKC_TARGET {

struct RecurrencePlan {
  static constexpr int kPitch = kBandColumns + 1;    // so that threads on adjacent rows use different banks
  static constexpr int kMostSharedBytes = 64 << 10;  // which every architecture has

  RecurrenceBuffers buffers;
  int64_t blocks, shared_bytes, workspace_bytes;

  RecurrencePlan(const auto& call, DecayAxes decay)
      : buffers(RecurrenceSizes(call), decay, tokens_in_chunk(RecurrenceSizes(call)), kPitch, kPitch) {
    constexpr int64_t kMostWorkspace = 1 << 30;
    constexpr int64_t kMostBlocks = 1 << 12;
    const int64_t bytes = buffers.length * (call.in_double ? 8 : 4);
    const bool fits = bytes <= kMostSharedBytes;
    blocks = min(RecurrenceSizes(call).bands,
                 fits ? kMostBlocks : max<int64_t>(1, min(kMostBlocks, kMostWorkspace / bytes)));
    shared_bytes = fits ? bytes : 0;
    workspace_bytes = fits ? 0 : blocks * bytes;
  }

 private:
  // The backward pass needs the least memory with as many chunks as each has tokens.
  static int64_t tokens_in_chunk(const RecurrenceSizes& sizes) {
    int64_t chunk = 8;
    while (sizes.is_backward && 2 * chunk * chunk < sizes.tokens) chunk *= 2;
    return chunk;
  }
};

}  // namespace pkc::PKC_TARGET
