// The weight's gradient. A product's rows are the taps of some channels, and its right factor is the maps. k goes
// through the boxes in turn, so a run's chains may be suspended at the end of one box and resumed in the next.
#pragma once
#include "cpu/windows/products.h"

namespace pkc::PKC_TARGET::weight_gradient {

struct Buffers {
  Real *stage, *panel, *sums, *suspended;
  int64_t *windows, *taps, *sum_rows;
};

inline void sum_over_boxes(const Products& all, const Boxes& boxes, Range channels, Columns block, Stage stage,
                           const Buffers& buffers) {
  const int64_t rows = channels.count * all.sliding.taps();
  const int64_t depth = all.maps.shape[0] * all.maps.places();
  const int64_t pitch = pitch_for(block.count);
  stage.list_taps(buffers.taps, channels.count);
  list_offsets(buffers.sum_rows, 0, {1, 1, 1, rows}, {0, 0, 0, pitch});
  memset(buffers.sums, 0, rows * pitch * sizeof(Real));

  for (int64_t number = 0, first = 0; first < depth; ++number) {
    const Box box = boxes[number];
    const int64_t end = first + box.places();
    stage.start(box, buffers.stage, channels.count, all.image);
    stage.list_windows(buffers.windows);
    all.fill(stage, block, channels.first, channels.count);
    for (int64_t column = 0; column < block.count; column += all.panel) {
      const Columns panel = all.panel_of(block, column);
      const Volume maps = all.select(box.of(all.maps), 1, panel);
      read_volume(maps, buffers.panel, interleaved(maps, all.panel));
      for (int64_t k = first, next; k < end; k = next) {
        next = min(end, (k / kRun + 1) * kRun);
        const bool ends_run = next % kRun == 0 || next == depth;
        multiply_and_count({.a = buffers.stage + (all.across_groups ? column : 0),
                            .rows = buffers.taps,
                            .terms = buffers.windows + (k - first),
                            .count = rows,
                            .depth = next - k,
                            .a_has_lanes = all.across_groups,
                            .b = buffers.panel + (k - first) * all.panel,
                            .columns = panel.count,
                            .y = (ends_run ? buffers.sums : buffers.suspended) + column,
                            .y_rows = buffers.sum_rows,
                            .ending = ends_run ? Ending::Add : Ending::Suspend,
                            .resumed = k % kRun ? buffers.suspended + column : nullptr});
      }
    }
    first = end;
  }
  const Volume weights = all.select(all.weight, 0, block).sliced(1, channels.first, channels.count).swapped(0, 1);
  write_volume(weights, buffers.sums, interleaved(weights, pitch));
}

inline void run(const Products& all) {
  constexpr int64_t kRows = 288, kWindows = 1024;
  const int64_t taps = all.sliding.taps(), whole = all.image_channels();
  int64_t channels = even_part(whole, max<int64_t>(kRows / taps, 1));
  const Boxes boxes = all.boxes_of_windows(kWindows, channels);
  int64_t columns = all.across_groups ? all.columns_across_groups(boxes.largest, channels)
                                      : all.block_columns(kMostSums / 2 / (channels * taps));
  while (!all.is_shared_evenly(ceil_div(whole, channels) * all.blocks(columns))) {
    if (columns > all.grain())
      columns = all.block_columns(columns - 1);
    else if (channels > 1 && channels * taps > kFewestRows)
      channels = even_part(whole, channels - 1);
    else
      break;
  }

  const Stage stage = all.stage_for(boxes.largest, columns);
  const int64_t places = boxes.largest.places(), rows = channels * taps;
  const auto lay_out = [&](Arena& arena) {
    return Buffers{arena.take<Real>(channels, stage.channel_size()),
                   arena.take<Real>(places, all.panel),
                   arena.take<Real>(rows, pitch_for(columns)),
                   arena.take<Real>(rows, pitch_for(columns)),
                   arena.take<int64_t>(1, places),
                   arena.take<int64_t>(1, rows),
                   arena.take<int64_t>(1, rows)};
  };
  const int64_t blocks = all.blocks(columns);
  with_buffers(ceil_div(whole, channels) * blocks, all.threads, lay_out, [&](int64_t item, const Buffers& buffers) {
    const int64_t first = item / blocks * channels;
    const Range own{first, min(channels, whole - first)};
    sum_over_boxes(all, boxes, own, all.block(item % blocks, columns), stage, buffers);
  });
}

}  // namespace pkc::PKC_TARGET::weight_gradient
