// The forward form. A product's rows are the windows of a box, and its right factor is the weight.
#pragma once
#include "cpu/windows/products.h"

namespace pkc::PKC_TARGET::forward {

struct Buffers {
  Real *stage, *panel, *sums;
  int64_t *windows, *taps, *sum_rows;
};

// The weights of a panel, with the channels and the taps as its rows.
inline Volume weights_for(const Products& all, Columns panel, int64_t first_channel, int64_t channels) {
  return all.select(all.weight, 0, panel).sliced(1, first_channel, channels).swapped(0, 1);
}

inline void convolve_box(const Products& all, const Box& box, Columns block, Stage stage, int64_t most_channels,
                         const Buffers& buffers) {
  const int64_t taps = all.sliding.taps();
  const int64_t depth = all.image_channels() * taps;
  const int64_t pitch = pitch_for(block.count);
  stage.start(box, buffers.stage, most_channels, all.image);
  stage.list_windows(buffers.windows);
  stage.list_taps(buffers.taps, most_channels);
  list_offsets(buffers.sum_rows, 0, {1, 1, 1, box.places()}, {0, 0, 0, pitch});
  if (!depth) memset(buffers.sums, 0, box.places() * pitch * sizeof(Real));

  const auto channels_of_run = [&](int64_t k) {
    return Range{k / taps, ceil_div(min(k + kRun, depth), taps) - k / taps};
  };
  Range staged{0, 0};
  for (int64_t k = 0; k < depth; k += kRun) {
    const Range channels = channels_of_run(k);
    if (channels.first + channels.count > staged.first + staged.count) {
      staged = channels;
      all.fill(stage, block, staged.first, staged.count);
    }
    for (int64_t column = 0; column < block.count; column += all.panel) {
      const Columns panel = all.panel_of(block, column);
      const Volume weights = weights_for(all, panel, channels.first, channels.count);
      read_volume(weights, buffers.panel, interleaved(weights, all.panel));
      GatheredProduct product{.a = buffers.stage + (all.across_groups ? column : 0),
                              .rows = buffers.windows,
                              .terms = buffers.taps + (k - staged.first * taps),
                              .count = box.places(),
                              .depth = min<int64_t>(kRun, depth - k),
                              .a_has_lanes = all.across_groups,
                              .b = buffers.panel + (k - channels.first * taps) * all.panel,
                              .columns = panel.count,
                              .y = buffers.sums + column,
                              .y_rows = buffers.sum_rows,
                              .ending = k ? Ending::Add : Ending::First};
      const bool is_last = column + all.panel >= block.count;
      if (!all.across_groups && (!is_last || k + kRun < depth)) {
        const Range later = is_last ? channels_of_run(k + kRun) : channels;
        const Volume next = weights_for(all, all.panel_of(block, is_last ? 0 : column + all.panel), later.first, 1);
        if (next.stride[0] == taps * size_of(next.type))
          product.ahead =
              Ahead({next.data, next.type, next.stride[1], size_of(next.type)}, next.shape[1], later.count * taps);
      }
      multiply_and_count(product);
    }
  }
  all.finish(all.maps, block, box, buffers.sums, pitch);
}

inline void run(const Products& all) {
  const int64_t taps = all.sliding.taps();
  // The most that a run reaches into.
  const int64_t channels = min(all.image_channels(), kRun % taps ? (kRun - 1) / taps + 2 : kRun / taps);
  // Many rows repay packing the weights, and many columns repay the stage.
  Boxes boxes = all.boxes_of_windows(all.across_groups ? 1024 : 400, channels);
  int64_t columns = all.across_groups ? all.columns_across_groups(boxes.largest, channels)
                                      : all.block_columns(kMostSums / boxes.largest.places());
  all.balance(all.maps, boxes, columns);

  const Stage stage = all.stage_for(boxes.largest, columns);
  const int64_t places = boxes.largest.places();
  const auto lay_out = [&](Arena& arena) {
    return Buffers{arena.take<Real>(channels, stage.channel_size()),
                   arena.take<Real>(channels * taps, all.panel),
                   arena.take<Real>(places, pitch_for(columns)),
                   arena.take<int64_t>(1, places),
                   arena.take<int64_t>(channels, taps),
                   arena.take<int64_t>(1, places)};
  };
  const int64_t blocks = all.blocks(columns);
  with_buffers(boxes.count * blocks, all.threads, lay_out, [&](int64_t item, const Buffers& buffers) {
    convolve_box(all, boxes[item / blocks], all.block(item % blocks, columns), stage, channels, buffers);
  });
}

}  // namespace pkc::PKC_TARGET::forward
