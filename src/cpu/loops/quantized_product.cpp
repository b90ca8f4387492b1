// Rounds the rows of x once, and then shares out tiles of weights. Each tile meets a chunk of rows at a time.
#include "cpu/loops/quantized_product.h"

#include "cpu/io/panels.h"
#include "cpu/loops/workers.h"
#include "cpu/runtime/integer_kernels.h"

namespace pkc::PKC_TARGET {
namespace {

// A template, so that the builds for doubles have none of it.
template <class C>
class QuantizedProduct {
 public:
  QuantizedProduct(const Call& call, Quantized format)
      : format_(format),
        scheme_(scheme_of(format)),
        x_(rows_of(call.operand[0])),
        bias_(rows_of(call.operand[2])),
        y_(rows_of(call.operand[3])),
        panels_(call.operand[1]),
        rows_(call.rows),
        outputs_(call.width),
        groups_(call.operand[0].length / kGroup) {}

  // One output at a time.
  void run()
    requires(kLanes == 1)
  {
    constexpr int kRowsAtOnce = 4;
    const int64_t threads = threads_for(double(rows_) * outputs_ * groups_ * kGroup);
    const CallMemory memory(kRowsAtOnce * groups_ * sizeof(RoundedGroup));
    auto* rounded = reinterpret_cast<RoundedGroup*>(memory.get());
    for (int64_t first = 0; first < rows_; first += kRowsAtOnce) {
      const int rows = int(min<int64_t>(kRowsAtOnce, rows_ - first));
      for (int r = 0; r < rows; ++r)
        for (int64_t g = 0; g < groups_; ++g)
          rounded[r * groups_ + g] =
              rounded_group(scheme_.block, g, [&](int64_t k) { return read<C>(x_.at(first + r, k), x_.type); });
      split(outputs_, threads, kPanelRows, [&](int64_t, int64_t begin, int64_t end) {
        static thread_local cpu::Progress progress;
        for (int64_t output = begin; output < end; ++output) {
          C totals[kRowsAtOnce] = {}, terms[kRowsAtOnce];
          for (int64_t g = 0; g < groups_; g += scheme_.groups()) {
            block_terms(lane_of(scheme_, panels_, output, g / scheme_.groups()), rounded + g, groups_, rows, terms);
            for (int r = 0; r < rows; ++r) totals[r] = fma(terms[r], rounded[r * groups_ + g].step, totals[r]);
          }
          for (int r = 0; r < rows; ++r) {
            if (bias_.present()) totals[r] += read<C>(bias_.at(0, output), bias_.type);
            write(y_.at(first + r, output), y_.type, totals[r]);
          }
          progress.add(rows * (groups_ + 1) * kGroup);
        }
      });
    }
  }

  void run()
    requires(kLanes > 1)
  {
    const char* backend = kLanes == 16 ? "avx512" : kLanes == 8 ? "avx2" : "neon";
    kernel_ = &cpu::integer_kernel(backend, format_);
    // Reading a weight from memory takes about as long as multiplying it by eight rows.
    threads_ = threads_for(double(rows_ + 8) * outputs_ * (groups_ + 1) * kGroup / 3);
    const int64_t row_bytes = groups_ * kernel_->group_bytes;
    const int64_t most_rows =
        min(rows_, max<int64_t>(kMostRoundedBytes / (row_bytes + 1) / kChunkRows, 1) * kChunkRows);
    scratch_bytes_ = ceil_div(max<int64_t>(2 * kChunkRows * kernel_->columns, kPiece) * sizeof(C), 64) * 64;
    const CallMemory memory(threads_ * scratch_bytes_ + most_rows * row_bytes + 64);
    scratch_ = memory.get() + -uintptr_t(memory.get()) % 64;
    rounded_ = scratch_ + threads_ * scratch_bytes_;
    for (int64_t first = 0; first < rows_; first += most_rows) run_band(first, min(most_rows, rows_ - first));
  }

 private:
  static constexpr int64_t kChunkRows = 64;  // whose totals stay in the first cache, and which repay unpacking a tile
  static constexpr int64_t kMostRoundedBytes = 2 << 20;  // of a band of rows, which is rounded before any is multiplied
  static constexpr int64_t kGroupsInStretch = 1 << 18;
  static constexpr int64_t kPiece = 1024;  // of a row that has to be converted first

  // Calls work(item, scratch) for each item.
  void share(int64_t items, int64_t threads, Callback<int64_t, C*> work) const {
    std::atomic<int64_t> next{0};
    threads = min(threads, items);
    split(threads, threads, 1, [&](int64_t thread, int64_t, int64_t) {
      for (int64_t item; (item = next.fetch_add(1, std::memory_order_relaxed)) < items;)
        work(item, reinterpret_cast<C*>(scratch_ + thread * scratch_bytes_));
    });
  }

  void round_row(int64_t row, char* to, int64_t stride, C* scratch) const {
    if (x_.type == kTypeOf<C> && x_.lies_by_rows())
      return kernel_->round(reinterpret_cast<const C*>(x_.at(row, 0)), groups_, to, stride);
    for (int64_t g = 0; g < groups_; g += kPiece / kGroup) {
      const int64_t groups = min(kPiece / kGroup, groups_ - g);
      read_row(x_.from(row, g * kGroup), groups * kGroup, scratch);
      kernel_->round(scratch, groups, to + g * stride, stride);
    }
  }

  void run_band(int64_t first, int64_t rows) const {
    const int64_t group_bytes = kernel_->group_bytes;
    const int64_t chunk_rows = ceil_div(ceil_div(rows, ceil_div(rows, kChunkRows)), 4) * 4;
    const int64_t chunks = ceil_div(rows, chunk_rows);
    const auto rows_in = [&](int64_t chunk) { return min(chunk_rows, rows - chunk * chunk_rows); };
    const auto start_of = [&](int64_t chunk) { return rounded_ + chunk * chunk_rows * groups_ * group_bytes; };
    share(chunks, threads_, [&](int64_t chunk, C* scratch) {
      for (int64_t r = 0; r < rows_in(chunk); ++r)
        round_row(first + chunk * chunk_rows + r, start_of(chunk) + r * group_bytes, rows_in(chunk) * group_bytes,
                  scratch);
    });

    // Each stretch of outputs starts with nothing fetched ahead, so a small product has just one for each thread. A
    // large one has more, so that no thread waits long for another.
    const int64_t tiles = ceil_div(outputs_, kernel_->columns);
    const int64_t each = min<int64_t>(1 + (rows + 8) * outputs_ * groups_ / threads_ / kGroupsInStretch, 8);
    const int64_t stretch = kernel_->columns * ceil_div(tiles, threads_ == 1 ? 1 : threads_ * ceil_div(each, chunks));
    const int64_t stretches = ceil_div(outputs_, stretch);
    share(chunks * stretches, threads_, [&](int64_t item, C* totals) {
      const int64_t chunk = item / stretches;
      const int64_t output = item % stretches * stretch;
      const Chunk x{start_of(chunk), first + chunk * chunk_rows, rows_in(chunk)};
      run_stretch(x, output, min(stretch, outputs_ - output), totals);
    });
  }

  struct Chunk {
    const char* rounded;
    int64_t first, rows;
  };

  // One row goes through several parts of the stretch at once, each of which is then one long stream from memory.
  void run_stretch(const Chunk& x, int64_t output, int64_t outputs, C* totals) const {
    const int64_t width = kernel_->columns;
    const int64_t whole = outputs / width;
    const int64_t in_part = x.rows == 1 ? ceil_div(whole, cpu::kPanelsForOneRow * kPanelRows / width) : whole;
    static thread_local cpu::Progress progress;
    for (int64_t tile = 0; tile < in_part; ++tile) {
      run_tiles(x, output + tile * width, width, int(ceil_div(whole - tile, in_part)), in_part * width, totals);
      progress.add(x.rows * (groups_ + 1) * width * 4);
    }
    if (outputs % width) run_tiles(x, output + whole * width, outputs % width, 1, 0, totals);
  }

  // `count` tiles, of so many columns, that are `apart` outputs from one another.
  PKC_INLINE void run_tiles(const Chunk& x, int64_t output, int64_t columns, int count, int64_t apart,
                            C* totals) const {
    const int64_t pitch = kernel_->columns;
    const int64_t stride = panels_.stride[1];
    const char* panels = panels_.data + output / kPanelRows * stride;
    // Each row's results lie in lines of their own, for which the stores would wait one after another.
    for (int64_t row = 0; x.rows > 1 && row < x.rows; ++row) __builtin_prefetch(y_.at(x.first + row, output), 1, 2);
    kernel_->multiply({x.rounded, x.rows, groups_, panels, columns > kPanelRows ? stride : 0, count,
                       apart / kPanelRows * stride, totals});
    for (; count > 0; --count, output += apart, totals += pitch) {
      if (bias_.present()) add_bias(output, columns, x.rows, totals);
      write_matrix(totals, pitch, x.rows, columns, y_.from(x.first, output));
    }
  }

  void add_bias(int64_t output, int64_t columns, int64_t rows, C* totals) const {
    C bias[2 * kPanelRows];
    read_row(bias_.from(0, output), columns, bias);
    for (; rows > 0; --rows, totals += kernel_->columns)
      for (int64_t column = 0; column < columns; column += kLanes)
        store_reals(totals + column, load_reals(totals + column) + load_reals(bias + column));
  }

  const Quantized format_;
  const Scheme scheme_;
  const Matrix x_, bias_, y_;
  const Operand& panels_;
  const int64_t rows_, outputs_, groups_;
  const cpu::IntegerKernel* kernel_;
  int64_t threads_, scratch_bytes_;
  char *scratch_, *rounded_;
};

template <class C>
void run_in(const Call& call, Quantized format) {
  if constexpr (kIsFloat<C>) QuantizedProduct<C>(call, format).run();
}

}  // namespace

void run_quantized_product(const Call& call, Quantized format) { run_in<Real>(call, format); }

}  // namespace pkc::PKC_TARGET
