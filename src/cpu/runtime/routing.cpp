// The parts of pkc.llm's ops that only move rows, and so are built once, for the baseline processor.
#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "cpu/llm/calls.h"
#include "shapes/blocks.h"

namespace pkc::cpu {
namespace {

enum Slot { kX, kPanels, kBias, kY, kExperts, kSpan };

// Takes the rows in the order of their experts, so that each expert's weights are read once.
void project_by_experts(Backend backend, const Call& call, TokenSpan tokens, Call product) {
  const auto expert_of = [&](int64_t row) { return *reinterpret_cast<const int64_t*>(call.row_start(kExperts, row)); };
  std::vector<int64_t> order((tokens.end - tokens.begin) * call.shape[1]);
  std::iota(order.begin(), order.end(), tokens.begin * call.shape[1]);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return expert_of(a) < expert_of(b); });

  Operand &x = product.operand[kX], &y = product.operand[kY];
  x.stride[0] = x.length * x.step;
  y.stride[0] = y.length * y.step;
  const int64_t most = call.shape[0];  // a token's rows have different experts
  const std::unique_ptr<char[]> memory(new char[most * (x.stride[0] + y.stride[0])]);
  x.data = memory.get();
  y.data = x.data + most * x.stride[0];
  for (auto first = order.begin(); first != order.end(); first += product.rows) {
    const int64_t expert = expert_of(*first);
    const auto end = std::find_if(first, order.end(), [&](int64_t row) { return expert_of(row) != expert; });
    product.rows = product.shape[0] = std::min<int64_t>(end - first, most);
    product.operand[kPanels].data = call.operand[kPanels].data + expert * call.operand[kPanels].stride[0];
    for (int64_t i = 0; i < product.rows; ++i)
      std::memcpy(x.data + i * x.stride[0], call.row_start(kX, first[i]), x.stride[0]);
    run(backend, product, nullptr);
    for (int64_t i = 0; i < product.rows; ++i)
      std::memcpy(call.row_start(kY, first[i]), y.data + i * y.stride[0], y.stride[0]);
  }
}

}  // namespace

void run_projection(Backend backend, const Call& call) {
  const auto& params = *static_cast<const ProjectionParams*>(call.params);
  const TokenSpan all{0, call.shape[0]};
  const auto [begin, end] = call.has(kSpan) ? *reinterpret_cast<TokenSpan*>(call.operand[kSpan].data) : all;
  const Operand& y = call.operand[kY];
  std::memset(y.data, 0, begin * y.stride[0]);
  std::memset(y.data + end * y.stride[0], 0, (all.end - end) * y.stride[0]);
  if (begin == end) return;

  const QuantizedParams of_product{Quantized(params.format), call.width};
  Call product = call;
  product.op = int(params.product);
  product.declared = declaration_of(product.op);
  product.params = &of_product;
  if (call.has(kExperts)) return project_by_experts(backend, call, {begin, end}, product);
  product.rows = product.shape[0] = end - begin;
  for (const Slot slot : {kX, kY}) product.operand[slot].data += begin * call.operand[slot].stride[0];
  run(backend, product, nullptr);
}

}  // namespace pkc::cpu
