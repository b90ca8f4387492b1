// Packs a band of the rows of x, and then shares out the groups of panels.
#include "cpu/llm/panel_tile.h"
#include "cpu/loops/marks.h"
#include "cpu/loops/workers.h"
#include "cpu/runtime/progress.h"
#include "shapes/blocks.h"
#include "shapes/product.h"

namespace pkc::PKC_TARGET {
namespace {

class PanelProduct {
 public:
  static constexpr int64_t kBandRows = 132;

  PanelProduct(const Call& call, int64_t first, int64_t rows, Real* packed)
      : panels_(call.operand[1]),
        bias_(rows_of(call.operand[2])),
        y_(rows_of(call.operand[3]).from(first, 0)),
        rows_(rows),
        inputs_(call.operand[0].length),
        outputs_(call.width),
        x_(packed, rows) {
    const Matrix x = rows_of(call.operand[0]).from(first, 0);
    x_.fill(x, inputs_);
    has_marks_ = inputs_ > kRun && mark_probabilities(x, rows, inputs_, marks_);
  }

  // Writes the group of outputs that starts at this one.
  void run(int64_t output, Real* sums) const {
    const int64_t columns = min<int64_t>(kGroupColumns, outputs_ - output);
    const int panels = int(ceil_div(columns, kPanelColumns));
    const int64_t stride = panels_.stride[1];
    const int64_t row_bytes = kPanelColumns * size_of(panels_.type);
    PanelRows part;
    PanelTile tile{nullptr, kRun, &part, 1, panels_.type, panels, sums, kGroupColumns};
    for (int64_t k = 0; k < inputs_; k += kRun) {
      part.depth = min<int64_t>(kRun, inputs_ - k);
      for (int p = 0; p < kGroupPanels; ++p) {
        const char* start = panels_.data + (output / kPanelColumns + min(p, panels - 1)) * stride;
        part.panel[p] = start + k * row_bytes;
        part.ahead[p] = k + kRun < inputs_ ? part.panel[p] + kRun * row_bytes : start + kGroupPanels * stride;
        // One row reads the group's panels side by side, and memory serves those best with a short lead.
        if (rows_ == 1) part.ahead[p] = part.panel[p] + 512;
      }
      const int64_t at_once = has_marks_ ? 1 : rows_;
      for (int64_t row = 0; row < rows_; row += at_once) {
        tile.a = x_.at(row, k);
        tile.sums = sums + row * kGroupColumns;
        tile.earlier = k == 0 ? Earlier::Replace : has_marks_ && marks_[row] ? Earlier::Continue : Earlier::Add;
        multiply_panels(tile, at_once);
      }
    }
    if (has_marks_ || bias_.present()) finish(output, columns, sums);
    write_matrix(sums, kGroupColumns, rows_, columns, y_.from(0, output));
  }

 private:
  // A sum of zero is +0 before the bias is added.
  void finish(int64_t output, int64_t columns, Real* sums) const {
    Real bias[kGroupColumns] = {};
    if (bias_.present()) read_row(bias_.from(0, output), columns, bias);
    for (int64_t row = 0; row < rows_; ++row, sums += kGroupColumns)
      for (int64_t column = 0; column < columns; column += kLanes)
        store_reals(sums + column, load_reals(sums + column) + 0 + load_reals(bias + column));
  }

  const Operand& panels_;
  const Matrix bias_, y_;
  const int64_t rows_, inputs_, outputs_;
  const Panels<kRun> x_;
  Real marks_[kBandRows + kLanes];
  bool has_marks_;
};

}  // namespace

void run_panel_product(const Call& call) {
  const int64_t inputs = call.operand[0].length;
  const int64_t band = ceil_div(call.rows, ceil_div(call.rows, PanelProduct::kBandRows));
  const int64_t groups = ceil_div(call.width, kGroupColumns);
  const int64_t threads = min(groups, threads_for(double(call.rows + 4) * call.width * inputs));
  const int64_t of_x = (band + 1) * ceil_div(inputs, kRun) * kRun;
  const int64_t of_sums = band * kGroupColumns;
  const CallMemory memory((of_x + threads * of_sums) * sizeof(Real) + 64);
  Real* packed = reinterpret_cast<Real*>(memory.get() + -uintptr_t(memory.get()) % 64);
  for (int64_t first = 0; first < call.rows; first += band) {
    const int64_t rows = min(band, call.rows - first);
    const PanelProduct product(call, first, rows, packed);
    split(groups, threads, 1, [&](int64_t thread, int64_t begin, int64_t end) {
      cpu::Progress progress;
      for (int64_t group = begin; group < end; ++group) {
        product.run(group * kGroupColumns, packed + of_x + thread * of_sums);
        progress.add(rows * inputs * 4);
      }
    });
  }
}

}  // namespace pkc::PKC_TARGET
