// The transposed form. For each tap in turn, a product's rows are the windows whose tap lies in a box of the image, and
// its right factor is that tap's weights. So no term is made up, and no two threads add to one element.
#pragma once
#include "cpu/windows/products.h"

namespace pkc::PKC_TARGET::transposed {

struct Buffers {
  Real *maps, *panels, *sums, *of_tap;
  int64_t *channels, *windows, *sum_rows, *tap_rows;
};

// Those that have any of these taps in the box.
inline Box windows_reaching(const Products& all, const Box& box, Place first_tap, Place last_tap) {
  Box windows = box;
  for (int axis = 0; axis < kSpace; ++axis) {
    const int64_t low = box.first[1 + axis] - (last_tap.of[axis] - first_tap.of[axis]) * all.sliding.dilation[axis];
    const Range found = steps_within(all.sliding.position(axis, 0, first_tap.of[axis]), all.sliding.stride[axis],
                                     all.maps.shape[2 + axis], low, box.first[1 + axis] + box.count[1 + axis]);
    windows.first[1 + axis] = found.first;
    windows.count[1 + axis] = found.count;
  }
  return windows;
}

// No box of this size is reached by more.
inline int64_t most_windows(const Products& all, const Box& box, bool by_any_tap) {
  int64_t count = box.count[0];
  for (int axis = 0; axis < kSpace; ++axis) {
    const int64_t length = box.count[1 + axis] + (by_any_tap ? all.sliding.span(axis) - 1 : 0);
    count *= min(ceil_div(length, all.sliding.stride[axis]), all.maps.shape[2 + axis]);
  }
  return count;
}

class BoxOfImage {
 public:
  BoxOfImage(const Products& all, const Box& box, Columns block, const Buffers& buffers)
      : all_(all),
        box_(box),
        windows_(windows_reaching(all, box, {}, all.weight.place(all.sliding.taps() - 1))),
        depth_(all.map_channels()),
        buffers_(buffers),
        sum_steps_(interleaved(box.of(all.image), all.panel)) {
    const Volume maps = windows_.of(all.maps);
    steps_ = interleaved(maps, pitch_for(all.across_groups ? block.count : depth_));
    const int64_t channel_step = all.across_groups ? windows_.places() * pitch_for(block.count) : 1;
    list_offsets(buffers.channels, 0, {1, 1, 1, depth_}, {0, 0, 0, channel_step});
    if (!all.across_groups) read_volume(maps.sliced(1, block.product * depth_, depth_), buffers.maps, steps_);
    for (int64_t i = 0; all.across_groups && i < depth_; ++i)
      read_volume(maps.sliced(1, block.first * depth_ + i, block.count, depth_), buffers.maps + i * channel_step,
                  steps_);
    if (depth_ > kRun)
      list_offsets(buffers.tap_rows, 0, {1, 1, 1, most_windows(all, box, false)}, {0, 0, 0, all.panel});
  }

  // `column` is the panel's place in the block.
  void write(Columns panel, int64_t column) const {
    pack(panel);
    memset(buffers_.sums, 0, box_.places() * all_.panel * sizeof(Real));
    const int64_t* size = all_.sliding.size;
    int64_t tap = 0;
    if (depth_)
      Ranges{{{0, size[0]}, {0, size[1]}, {0, size[2]}}}.each(
          [&](Place place) { add_tap(tap++, place, panel, column); });
    all_.finish(all_.image, panel, box_, buffers_.sums, all_.panel);
  }

 private:
  // A panel for each tap, with a row for each channel of the maps.
  void pack(Columns panel) const {
    Volume weights = all_.weight;
    if (all_.across_groups) {
      weights = weights.sliced(1, panel.product, 1).sliced(0, panel.first * depth_, depth_);
      weights.shape[1] = panel.count;
      weights.stride[1] = depth_ * weights.stride[0];
    } else {
      weights = weights.sliced(1, panel.first, panel.count).sliced(0, panel.product * depth_, depth_);
    }
    Steps steps = interleaved(weights, (depth_ + 1) * all_.panel);
    steps.of[0] = all_.panel;
    read_volume(weights, buffers_.panels, steps);
  }

  // The windows that have one tap in the box: where they lie in the maps' copy, and the sums that the tap lies on.
  struct Rows {
    Box windows;
    int64_t first_window = 0, first_sum = 0, window_steps[kBoxAxes], sum_steps[kBoxAxes];
  };

  Rows rows_of(Place tap) const {
    Rows rows{windows_reaching(all_, box_, tap, tap), 0, 0, {steps_.of[0]}, {sum_steps_.of[0]}};
    for (int axis = 0; axis < kSpace; ++axis) {
      const int64_t first = rows.windows.first[1 + axis];
      const int64_t place = all_.sliding.position(axis, first, tap.of[axis]) - box_.first[1 + axis];
      rows.first_window += (first - windows_.first[1 + axis]) * steps_.of[2 + axis];
      rows.first_sum += place * sum_steps_.of[2 + axis];
      rows.window_steps[1 + axis] = steps_.of[2 + axis];
      rows.sum_steps[1 + axis] = sum_steps_.of[2 + axis] * all_.sliding.stride[axis];
    }
    return rows;
  }

  // In a depthwise convolution each product has one term, which would not repay the lists.
  void add_single_terms(const Rows& rows, const Real* maps, Vector weights) const {
    const int64_t* count = rows.windows.count;
    const int64_t length = count[3], window_step = rows.window_steps[3], sum_step = rows.sum_steps[3];
    for (int64_t i = 0; i < count[0]; ++i)
      for (int64_t j = 0; j < count[1]; ++j)
        for (int64_t k = 0; k < count[2]; ++k) {
          const auto offset = [&](const int64_t* steps)
                                  PKC_LAMBDA { return i * steps[0] + j * steps[1] + k * steps[2]; };
          const Real* term = maps + rows.first_window + offset(rows.window_steps);
          Real* sum = buffers_.sums + rows.first_sum + offset(rows.sum_steps);
#pragma GCC unroll 4
          for (int64_t left = length; left > 0; --left, term += window_step, sum += sum_step)
            store_reals(sum, load_reals(sum) + load_reals(term) * weights);
        }
    count_work(rows.windows.places());
  }

  void add_tap(int64_t tap, Place place, Columns panel, int64_t column) const {
    const Rows own = rows_of(place);
    const int64_t rows = own.windows.places();
    if (!rows) return;
    if (all_.across_groups && depth_ == 1)
      return add_single_terms(own, buffers_.maps + column, load_reals(buffers_.panels + tap * 2 * all_.panel));
    list_offsets(buffers_.sum_rows, own.first_sum, own.windows.count, own.sum_steps);
    list_offsets(buffers_.windows, own.first_window, own.windows.count, own.window_steps);
    // Several runs are added to each other first.
    const bool is_one_run = depth_ <= kRun;
    for (int64_t k = 0; k < depth_; k += kRun)
      multiply_and_count({.a = buffers_.maps + (all_.across_groups ? column : 0),
                          .rows = buffers_.windows,
                          .terms = buffers_.channels + k,
                          .count = rows,
                          .depth = min<int64_t>(kRun, depth_ - k),
                          .a_has_lanes = all_.across_groups,
                          .b = buffers_.panels + (tap * (depth_ + 1) + k) * all_.panel,
                          .columns = panel.count,
                          .y = is_one_run ? buffers_.sums : buffers_.of_tap,
                          .y_rows = is_one_run ? buffers_.sum_rows : buffers_.tap_rows,
                          .ending = is_one_run || k ? Ending::Add : Ending::First});
    for (int64_t row = 0; !is_one_run && row < rows; ++row)
      for (int64_t lane = 0; lane < panel.count; lane += kLanes) {
        Real* sum = after(buffers_.sums, buffers_.sum_rows[row]) + lane;
        store_reals(sum, load_reals(sum) + load_reals(buffers_.of_tap + row * all_.panel + lane));
      }
  }

  const Products& all_;
  const Box box_, windows_;
  const int64_t depth_;
  const Buffers& buffers_;
  const Steps sum_steps_;
  Steps steps_;  // of the maps' copy
};

inline void run(const Products& all) {
  const int64_t depth = all.map_channels();
  const int64_t* stride = all.sliding.stride;
  // Many rows repay packing the weights. With a stride, each tap has only a share of a box's.
  const int64_t rows =
      max(kFewestRows, min<int64_t>(400, 4 * kMostStaged / (depth + 1) / (all.across_groups ? kLanes : 1)));
  int64_t places = int64_t(min<double>(double(rows) * stride[0] * stride[1] * stride[2], 64. * rows));
  Boxes boxes(all.image, places);
  // Taps that lie far apart need a larger box, or each would copy far more of the maps than it uses.
  const auto waste = [&] {
    return most_windows(all, boxes.largest, true) / (most_windows(all, boxes.largest, false) + 1);
  };
  while (boxes.count > 1 && waste() > 4 * all.sliding.taps()) boxes = Boxes(all.image, places *= 2);
  int64_t columns = all.across_groups
                        ? all.block_columns(kMostStaged / 8 / (most_windows(all, boxes.largest, true) * depth + 1))
                        : all.columns;
  all.balance(all.image, boxes, columns);

  const int64_t windows = most_windows(all, boxes.largest, true), of_tap = most_windows(all, boxes.largest, false);
  const auto lay_out = [&](Arena& arena) {
    return Buffers{arena.take<Real>(windows, all.across_groups ? depth * pitch_for(columns) : pitch_for(depth)),
                   arena.take<Real>(all.sliding.taps(), (depth + 1) * all.panel),
                   arena.take<Real>(boxes.largest.places(), all.panel),
                   arena.take<Real>(of_tap, all.panel),
                   arena.take<int64_t>(1, depth),
                   arena.take<int64_t>(1, of_tap),
                   arena.take<int64_t>(1, of_tap),
                   arena.take<int64_t>(1, of_tap)};
  };
  const int64_t blocks = all.blocks(columns);
  with_buffers(boxes.count * blocks, all.threads, lay_out, [&](int64_t item, const Buffers& buffers) {
    const Columns block = all.block(item % blocks, columns);
    const BoxOfImage box(all, boxes[item / blocks], block, buffers);
    for (int64_t column = 0; column < block.count; column += all.panel) box.write(all.panel_of(block, column), column);
  });
}

}  // namespace pkc::PKC_TARGET::transposed
