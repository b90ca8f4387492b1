// Attention on the cache's pages, which are read where they lie. The heads that share a head of keys take their
// queries together, so that they share each read of it.
#include "cpu/llm/panel_tile.h"
#include "cpu/loops/query_block.h"
#include "math/tanh.h"

namespace pkc::PKC_TARGET {

extern const cpu::Kernel kSoftmax;

namespace {

using cpu::PlanPiece;
constexpr int kPageTokens = kPanelColumns, kPanelReals = kPageTokens * kPanelColumns;

// A Call, by its names.
struct PagedStep {
  static constexpr int64_t kBlockRows = 4 * kTileRows;
  enum Slot { kQ, kK, kV, kY, kCache, kPlan };

  const Call& call;
  const cpu::PagedAttentionParams params;
  const int64_t* plan;
  const cpu::PlanHead head;
  const PlanPiece* pieces;
  const int64_t width, panels, group_size, block_queries;

  explicit PagedStep(const Call& call)
      : call(call),
        params(*static_cast<const cpu::PagedAttentionParams*>(call.params)),
        plan(reinterpret_cast<const int64_t*>(call.operand[kPlan].data)),
        head(*reinterpret_cast<const cpu::PlanHead*>(plan)),
        pieces(reinterpret_cast<const PlanPiece*>(plan + sizeof head / sizeof *plan)),
        width(call.width),
        panels(ceil_div(width, kPanelColumns)),
        group_size(call.shape[1] / params.key_heads),
        block_queries(max<int64_t>(1, kBlockRows / group_size)) {}

  // One token's heads, from this one on.
  Matrix heads(Slot slot, int64_t row, int64_t first) const {
    const Operand& all = call.operand[slot];
    return {all.data + row * all.stride[0] + first * all.stride[1], all.type, all.stride[1], all.step};
  }

  // Of a sequence's page. The values follow.
  Real* keys(const PlanPiece& piece, int64_t page, int64_t key_head) const {
    return reinterpret_cast<Real*>(heads(kCache, plan[piece.pages + page], key_head).data);
  }
  Real* values(const PlanPiece& piece, int64_t page, int64_t key_head) const {
    return keys(piece, page, key_head) + panels * kPanelReals;
  }

  Span seen_from(int64_t position) const { return {max<int64_t>(0, position + 1 - params.window), position + 1}; }

  // `spare` has room for a head in whole panels.
  void store(const PlanPiece& piece, int64_t key_head, Real* spare) const {
    for (int64_t token = 0; token < piece.tokens; ++token) {
      const int64_t page = (piece.position + token) / kPageTokens;
      const int64_t place = (piece.position + token) % kPageTokens;
      read_row(heads(kK, piece.row + token, key_head), width, spare);
      Real* to = keys(piece, page, key_head) + place;
      for (int64_t k = 0; k < width; ++k) to[k * kPageTokens] = spare[k];
      read_row(heads(kV, piece.row + token, key_head), width, spare);
      to = values(piece, page, key_head) + place * kPanelColumns;
      for (int64_t k = 0; k < width; k += kLanes)
        store_reals(to + k / kPanelColumns * kPanelReals + k % kPanelColumns, load_reals(spare + k));
    }
  }
};

// One thread's buffers. A block's rows are a few queries of one piece, each in all the heads of one group.
class PagedBlock {
 public:
  PagedBlock(Arena& arena, const PagedStep& step, int64_t most_queries, int64_t most_keys)
      : step_(step),
        most_rows_(most_queries * step.group_size),
        pitch_(ceil_div(most_keys + kPageTokens, kGroupColumns) * kGroupColumns + 16),
        row_length_(ceil_div(step.width, kGroupColumns) * kGroupColumns),
        queries_(arena.take<Real>(most_rows_, row_length_)),
        weights_(arena.take<Real>(most_rows_, pitch_)),
        sums_(arena.take<Real>(most_rows_, row_length_)),
        totals_(arena.take<Real>(most_rows_, 1)) {}

  void run(const PlanPiece& piece, int64_t key_head, int64_t first) {
    const int64_t group = step_.group_size;
    const int64_t queries = min(step_.block_queries, piece.tokens - first);
    piece_ = piece;
    key_head_ = key_head;
    rows_ = queries * group;
    position_ = piece.position + first;
    seen_ = {step_.seen_from(position_).begin, position_ + queries};
    start_ = seen_.begin / kPageTokens * kPageTokens;

    const auto heads_of = [&](PagedStep::Slot slot, int64_t query) {
      return step_.heads(slot, piece.row + first + query, key_head * group);
    };
    for (int64_t row = 0; row < rows_; ++row)
      read_row(heads_of(PagedStep::kQ, row / group).from(row % group, 0), step_.width, queries_ + row * row_length_);
    multiply_by_keys();
    for (int64_t row = 0; row < rows_; ++row) totals_[row] = weigh(row);
    chain_over_values();
    for (int64_t row = 0; row < rows_; ++row)
      for (int64_t column = 0; column < step_.width; column += kLanes) {
        Real* at = sums_ + row * row_length_ + column;
        store_reals(at, load_reals(at) / totals_[row] + 0);
      }
    for (int64_t query = 0; query < queries; ++query)
      write_matrix(sums_ + query * group * row_length_, row_length_, group, step_.width,
                   heads_of(PagedStep::kY, query));
    progress_.add(rows_ * (seen_.end - seen_.begin));
  }

 private:
  static constexpr int kChunkPages = 4;  // whose values stay in the first cache while every row meets them

  static const char* bytes_at(const Real* at) { return reinterpret_cast<const char*>(at); }
  int64_t first_page() const { return start_ / kPageTokens; }
  int64_t last_page() const { return (seen_.end - 1) / kPageTokens; }

  void multiply_by_keys() {
    const int64_t last = last_page();
    PanelRows part;
    PanelTile tile{nullptr, row_length_, &part, 1, kTypeOf<Real>, 0, nullptr, pitch_};
    for (int64_t page = first_page(); page <= last; page += kGroupPanels) {
      tile.panels = int(min<int64_t>(kGroupPanels, last + 1 - page));
      tile.sums = weights_ + page * kPageTokens - start_;
      for (int64_t k = 0; k < step_.width; k += kRun) {
        for (int p = 0; p < kGroupPanels; ++p) {
          // After the last keys come the first values.
          const int64_t later = page + p + kGroupPanels;
          const Real* ahead = later <= last ? step_.keys(piece_, later, key_head_)
                                            : step_.values(piece_, min(first_page() + p, last), key_head_);
          part.panel[p] = bytes_at(step_.keys(piece_, min(page + p, last), key_head_) + k * kPageTokens);
          part.ahead[p] = bytes_at(ahead + k * kPageTokens);
        }
        part.depth = min<int64_t>(kRun, step_.width - k);
        tile.a = queries_ + k;
        tile.earlier = k ? Earlier::Add : Earlier::Replace;
        multiply_panels(tile, rows_);
      }
    }
  }

  // Turns a row's products into weights, which are 0 for the block's other keys. Returns what to divide its sums by.
  Real weigh(int64_t row) {
    Real* scores = weights_ + row * pitch_;
    const Span own = step_.seen_from(position_ + row / step_.group_size);
    const Span keys{own.begin - start_, own.end - start_};
    const Real total = step_.params.is_written_out ? find_probabilities(scores, keys) : find_weights(scores, keys);
    for (int64_t key = 0; key < keys.begin; ++key) scores[key] = 0;
    for (int64_t key = keys.end; key < seen_.end - start_; ++key) scores[key] = 0;
    return total;
  }

  Real find_weights(Real* scores, Span keys) const {
    const Vector scale = Real(step_.params.scale);
    const Vector masked = -Format<Real>::kInfinity;
    const int64_t begin = keys.begin / kLanes * kLanes;
    Largest<Vector> largest[2];  // two, since each step waits for the one before
    const auto take = [&](int turn, int64_t key, Vector score) PKC_LAMBDA {
      largest[turn].add(score);
      store_reals(scores + key, score);
    };
    const auto take_in_part = [&](int64_t key) PKC_LAMBDA {
      const auto is_before = [&](int64_t border)
                                 PKC_LAMBDA { return Io::first_lanes(int(min<int64_t>(kLanes, border - key))); };
      const Vector score = select(is_before(keys.end), load_reals(scores + key) * scale, masked);
      take(0, key, key < keys.begin ? select(is_before(keys.begin), masked, score) : score);
    };
    take_in_part(begin);
    int64_t key = begin + kLanes;
    for (; key + 2 * kLanes <= keys.end; key += 2 * kLanes)
      each_index<2>([&](int turn) PKC_LAMBDA {
        take(turn, key + turn * kLanes, load_reals(scores + key + turn * kLanes) * scale);
      });
    for (; key < keys.end; key += kLanes) take_in_part(key);
    largest[0].merge(largest[1]);
    return weigh_scores(scores, {begin, keys.end}, largest[0]);
  }

  // Each step's result is rounded to the model's type, as it is where the steps are operators.
  Real find_probabilities(Real* scores, Span keys) const {
    const Type type = step_.call.operand[PagedStep::kQ].type;
    const auto rounded = [&](Vector value) PKC_LAMBDA { return round_to(type, value); };
    const Vector scale = Real(step_.params.scale), cap = Real(step_.params.softcap);
    const int64_t begin = keys.begin / kLanes * kLanes;
    for (int64_t key = begin; key < keys.end; key += kLanes) {
      const Vector score = rounded(rounded(load_reals(scores + key)) * scale);
      store_reals(scores + key, step_.params.softcap ? rounded(rounded(tanh(rounded(score / cap))) * cap) : score);
    }
    Call softmax{.declared = kSoftmax.declared, .rank = 1, .rows = 1, .width = keys.end - keys.begin, .shape = {1}};
    softmax.operand[0] = {reinterpret_cast<char*>(scores + keys.begin), kTypeOf<Real>, softmax.width, sizeof(Real)};
    softmax.operand[1] = softmax.operand[0];
    kSoftmax.run(softmax);
    for (int64_t key = begin; key < keys.end; key += kLanes)
      store_reals(scores + key, rounded(load_reals(scores + key)));
    return 1;
  }

  // The rows of a page's values that the block sees, in the group of panels that starts at this one.
  PanelRows values_in(int64_t page, int64_t panel) const {
    const Span keys = seen_.within(page * kPageTokens, kPageTokens);
    const Real* own = step_.values(piece_, page, key_head_) + keys.begin % kPageTokens * kPanelColumns;
    const Real* ahead = step_.values(piece_, min(page + kChunkPages, last_page()), key_head_);
    PanelRows part{.depth = keys.end - keys.begin};
    for (int p = 0; p < kGroupPanels; ++p) {
      const int64_t offset = min(panel + p, step_.panels - 1) * kPanelReals;
      part.panel[p] = bytes_at(own + offset);
      part.ahead[p] = bytes_at(ahead + offset);
    }
    return part;
  }

  void chain_over_values() {
    memset(sums_, 0, rows_ * row_length_ * sizeof(Real));
    PanelRows parts[kChunkPages];
    PanelTile tile{nullptr, pitch_, parts, 0, kTypeOf<Real>, 0, nullptr, row_length_, Earlier::Continue};
    for (int64_t page = first_page(); page <= last_page(); page += kChunkPages) {
      tile.a = weights_ + max(page * kPageTokens, seen_.begin) - start_;
      tile.count = min<int64_t>(kChunkPages, last_page() + 1 - page);
      for (int64_t panel = 0; panel < step_.panels; panel += kGroupPanels) {
        for (int64_t i = 0; i < tile.count; ++i) parts[i] = values_in(page + i, panel);
        tile.panels = int(min<int64_t>(kGroupPanels, step_.panels - panel));
        tile.sums = sums_ + panel * kPanelColumns;
        multiply_panels(tile, rows_);
      }
    }
    if (!all_finite(sums_, rows_, row_length_, step_.width)) chain_without_zeros();
  }

  // A term of weight 0 must be left out, which shows only where its value is not finite.
  void chain_without_zeros() {
    memset(sums_, 0, rows_ * row_length_ * sizeof(Real));
    for (int64_t key = seen_.begin; key < seen_.end; ++key) {
      const Real* values = step_.values(piece_, key / kPageTokens, key_head_) + key % kPageTokens * kPanelColumns;
      const Matrix weights = matrix_of(weights_ + key - start_, pitch_);
      for (int64_t panel = 0; panel < step_.panels; ++panel)
        chain_carefully(weights, rows_, 1, values + panel * kPanelReals, kPanelColumns,
                        matrix_of(sums_ + panel * kPanelColumns, row_length_));
    }
  }

  const PagedStep& step_;
  const int64_t most_rows_, pitch_, row_length_;
  Real *queries_, *weights_, *sums_, *totals_;
  PlanPiece piece_;
  int64_t key_head_, rows_, position_;
  Span seen_;      // by any of the rows
  int64_t start_;  // the key in the first column of `weights_`
  cpu::Progress progress_;
};

}  // namespace

void run_paged_attention(const Call& call) {
  const PagedStep step(call);
  const PlanPiece* end = step.pieces + step.head.pieces;
  const int64_t key_heads = step.params.key_heads;
  const Operand& y = call.operand[PagedStep::kY];
  memset(y.data + step.head.tokens.end * y.stride[0], 0, (call.shape[0] - step.head.tokens.end) * y.stride[0]);

  const int64_t storing_threads = threads_for(32. * step.head.tokens.end * key_heads * step.width);
  share_out(key_heads, storing_threads, step.panels * kPanelColumns * sizeof(Real), [&](int64_t head, char* spare) {
    for (const PlanPiece* piece = step.pieces; piece < end; ++piece)
      step.store(*piece, head, reinterpret_cast<Real*>(spare));
  });

  const auto blocks_of = [&](const PlanPiece& piece) { return ceil_div(piece.tokens, step.block_queries); };
  int64_t items = 0, most_queries = 0, most_keys = 0;
  double work = 0;
  for (const PlanPiece* piece = step.pieces; piece < end; ++piece) {
    const int64_t queries = min(piece->tokens, step.block_queries);
    const int64_t keys = min(piece->position + piece->tokens, step.params.window + queries);
    items += key_heads * blocks_of(*piece);
    most_queries = max(most_queries, queries);
    most_keys = max(most_keys, keys);
    // Reading a key from memory takes about as long as multiplying it by eight queries.
    work += double(piece->tokens * step.group_size + 8) * key_heads * keys * (2 * step.width + 16);
  }
  Arena measured;
  PagedBlock(measured, step, most_queries, most_keys);
  share_out(items, threads_for(work), measured.used(), [&](int64_t item, char* scratch) {
    const PlanPiece* piece = step.pieces;
    for (; item >= key_heads * blocks_of(*piece); ++piece) item -= key_heads * blocks_of(*piece);
    // A head's longest blocks come first, so that the threads end together.
    const int64_t blocks = blocks_of(*piece);
    const int64_t first = (blocks - 1 - item % blocks) * step.block_queries;
    Arena arena(scratch);
    PagedBlock(arena, step, most_queries, most_keys).run(*piece, item / blocks, first);
  });
}

}  // namespace pkc::PKC_TARGET
