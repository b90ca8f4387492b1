// A convolution as several products, whose columns are channels of its result and lie along the lanes.
//
// Usually each group is a product. Where a group has too few channels to fill the lanes, as in a depthwise
// convolution, the lanes go across the groups, and each product takes one channel from every group.
#pragma once
#include "cpu/loops/workers.h"
#include "cpu/windows/gathered_product.h"
#include "cpu/windows/stage.h"
#include "shapes/convolution.h"

namespace pkc::PKC_TARGET {

// How many Reals a thread works on at a time. Its sums and its stage stay in the second-level cache.
constexpr int64_t kMostSums = 48 << 10, kMostStaged = 48 << 10;
constexpr int64_t kFewestRows = 48;  // that repay packing a panel

// Some columns of one of the products.
struct Columns {
  int64_t product, first, count;
};

struct Products : ConvolutionArrays {
  int64_t group_columns;  // a group's channels that become columns
  bool across_groups;
  int64_t count, columns, panel;  // the columns of each, and of a panel
  int64_t threads;

  explicit Products(const ConvolutionArrays& arrays)
      : ConvolutionArrays(arrays),
        group_columns(form == ConvolutionForm::Transposed ? image_channels() : map_channels()),
        across_groups(group_columns < min<int64_t>(groups, kLanes)),
        count(across_groups ? group_columns : groups),
        columns(across_groups ? groups : group_columns),
        panel(across_groups ? kLanes : kTileColumns),
        // Moving an element takes about as long as eight multiply-adds.
        threads(threads_for(double(maps.size()) * (image_channels() * sliding.taps() + 8) + 8. * image.size())) {}

  // Each product's columns are cut into blocks of `most`, and this is one of all those blocks.
  Columns block(int64_t number, int64_t most) const {
    const int64_t first = number / count * most;
    return {number % count, first, min(most, columns - first)};
  }
  int64_t blocks(int64_t most) const { return count * ceil_div(columns, most); }

  Columns panel_of(Columns block, int64_t column) const {
    return {block.product, block.first + column, min(panel, block.count - column)};
  }

  // The channels that these columns stand for.
  Range channels_of(Columns some) const {
    if (across_groups) return {some.first * group_columns + some.product, some.count, group_columns};
    return {some.product * group_columns + some.first, some.count};
  }
  Volume select(const Volume& volume, int axis, Columns some) const {
    const Range channels = channels_of(some);
    return volume.sliced(axis, channels.first, channels.count, channels.step);
  }

  Stage stage_for(const Box& box, int64_t block_columns) const {
    return Stage(sliding, box, across_groups ? block_columns : 0);
  }

  // Boxes of up to so many windows, for which a stage of these channels fits the cache.
  PKC_OUTLINE Boxes boxes_of_windows(int64_t most, int64_t channels) const {
    for (;; most = most * 3 / 4) {
      const Boxes boxes(maps, most);
      if (most <= kFewestRows || channels * stage_for(boxes.largest, grain()).channel_size() <= kMostStaged)
        return boxes;
    }
  }

  // Across groups, columns share nothing but the lists of offsets, so only small boxes take more than the fewest.
  int64_t columns_across_groups(const Box& box, int64_t channels) const {
    return block_columns(kMostStaged / 8 / max<int64_t>(channels * stage_for(box, grain()).channel_size(), 1) *
                         grain());
  }

  // With so many channels of the image, from this one of each group that the columns belong to.
  void fill(const Stage& stage, Columns some, int64_t first, int64_t channels) const {
    const int64_t each = image_channels();
    if (!across_groups) return stage.fill(0, image.sliced(1, some.product * each + first, channels));
    for (int64_t i = 0; i < channels; ++i)
      stage.fill(i, image.sliced(1, some.first * each + first + i, some.count, each));
  }

  // Adds the bias to sums that have a row for each place, and writes them to the maps or the image.
  PKC_OUTLINE void finish(const Volume& result, Columns some, const Box& box, Real* sums, int64_t pitch) const {
    const Range channels = channels_of(some);
    const int64_t rows = box.places();
    for (int64_t column = 0; bias.present() && column < some.count; column += kLanes) {
      Real lanes[kLanes] = {};
      for (int64_t i = column; i < min(column + kLanes, some.count); ++i)
        lanes[i - column] = read<Real>(bias, channels.first + i * channels.step);
      const Vector added = load_reals(lanes);
      Real* at = sums + column;
      for (int64_t row = 0; row < rows; ++row, at += pitch) store_reals(at, load_reals(at) + added);
    }
    const Volume part = select(box.of(result), 1, some);
    write_volume(part, sums, interleaved(part, pitch));
  }

  // Whether no thread would be left idle for long.
  bool is_shared_evenly(int64_t items) const { return items % threads == 0 || items >= 8 * threads; }

  // A block of columns is whole panels and whole lines of the cache.
  int64_t grain() const { return max<int64_t>(panel, 64 / sizeof(Real)); }
  int64_t block_columns(int64_t most) const {
    return even_part(columns, max(most / grain() * grain(), grain()), grain());
  }

  // Cuts the boxes or the blocks smaller until the threads can share them evenly.
  PKC_OUTLINE void balance(const Volume& result, Boxes& boxes, int64_t& block) const {
    while (!is_shared_evenly(boxes.count * blocks(block))) {
      const int64_t rows = boxes.largest.places();
      if (block > grain() && (rows <= kFewestRows || 3 * block >= rows))
        block = block_columns(block - 1);
      else if (rows > kFewestRows)
        boxes = Boxes(result, rows - 1);
      else
        return;
    }
  }
};

// Runs work(item, buffers), where `lay_out` takes the buffers from an Arena.
PKC_INLINE void with_buffers(int64_t items, int64_t threads, auto lay_out, auto work) {
  Arena measured;
  lay_out(measured);
  share_out(items, threads, measured.used(), [&](int64_t item, char* memory) {
    Arena arena(memory);
    work(item, lay_out(arena));
  });
}

inline void count_work(int64_t vectors) {
  static thread_local cpu::Progress progress;
  progress.add(vectors);
}

inline void multiply_and_count(const GatheredProduct& product) {
  multiply_gathered(product);
  count_work(product.count * (product.depth + 4));
}

}  // namespace pkc::PKC_TARGET
