// The ops of pkc.llm. They read layouts that only it has, and run on a CPU alone, so core/op_list.txt lacks them.
// Each gives the bits of the public ops that it stands for.
#pragma once
#include "core/call.h"
#include "cpu/runtime/dispatch.h"
#include "math/quantized_formats.h"

namespace pkc::cpu {

constexpr int kPagedAttention = -3, kPanelProduct = -4, kProjection = -5;

// A panel has so many columns, and its rows lie one after another. A page of the cache holds as many tokens.
constexpr int kPanelColumns = 16;

// A step is one row of tokens from several sequences. Its plan is a list of integers: this head, a PlanPiece for each
// sequence, and then their pages' numbers. The arrays may have more rows than the step has tokens.
struct TokenSpan {
  int64_t begin, end;
};
struct PlanHead {
  TokenSpan tokens;  // which begin at 0
  TokenSpan wanted;  // those whose logits are needed lie within it
  int64_t pieces;
};
struct PlanPiece {
  int64_t row, tokens, position;  // of the first token in the step, their count, and the first one's in its sequence
  int64_t pages;                  // where in the plan the numbers of the sequence's pages start
};

// Stores k and v in the cache, and then gives each query its attention to the keys up to its own.
//
// The axes that count rows are the tokens and the heads; for the cache, the pages and the heads. A head of a page
// holds a panel of keys, with a column for each token, and then as many panels of values as their width needs, with a
// row for each token. Both halves have that second size.
struct PagedAttentionParams {
  double scale;
  int64_t key_heads, window;  // a query sees at most `window` keys
  int64_t is_written_out;     // as a product, a softmax and a product, and not as shapes/attention.h has it
  double softcap;             // or 0. It is only for attention that is written out.
};
inline constexpr Declaration kOfPagedAttention{
    Shape::Attention,
    6,
    3,
    2,
    {Role::Input, Role::Input, Role::Input, Role::Output, Role::Output, Role::Constant},  // q, k, v, y, cache, plan
    sizeof(PagedAttentionParams)};

// A linear layer in the order ByValues, whose float weights lie in panels with a column for each output. No output's
// weights may be probabilities. Its Call is that of shapes/quantized_product.h.
inline constexpr Declaration kOfPanelProduct{
    Shape::Product, 4, 3, 1, {Role::Input, Role::Input, Role::ColumnInput, Role::Output}, 0};

// Runs one of the two products of panels on the tokens in a span, and gives zeros for the other rows. With `experts`,
// each token has several rows, and each row names its own matrix of a stack.
//
// The axes that count rows are the tokens and each one's rows; for the weights, the experts and the panels.
struct ProjectionParams {
  int64_t product;  // its op
  int64_t format;   // if that is the quantised one
};
inline constexpr Declaration kOfProjection{
    Shape::Product,
    6,
    3,
    1,
    // x, panels, bias, y, experts, span
    {Role::Input, Role::Input, Role::ColumnInput, Role::Output, Role::RowInput, Role::Constant},
    sizeof(ProjectionParams)};
void run_projection(Backend backend, const Call& call);

}  // namespace pkc::cpu
