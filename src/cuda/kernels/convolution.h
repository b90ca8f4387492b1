// The convolution loop shape. A thread gathers the terms of one row of a product, for a few columns. It needs no
// scratch memory, and shares no terms with other threads but through the cache.
#pragma once
#include "cuda/runtime/launch.h"
#include "shapes/convolution.h"

namespace pkc::PKC_TARGET {

constexpr int kConvolutionThreads = 256, kConvolvedColumns = 8;

// An index of four axes, which counts on in C order with no division.
struct Odometer {
  int64_t outer;
  Place place;

  PKC_INLINE Odometer(const Volume& volume, int64_t number)
      : outer(number / volume.places()), place(volume.place(number % volume.places())) {}

  PKC_INLINE void advance(const Volume& volume) {
    PKC_UNROLL
    for (int axis = kSpace - 1; axis >= 0; --axis) {
      if (++place.of[axis] < volume.shape[2 + axis]) return;
      place.of[axis] = 0;
    }
    ++outer;
  }
};

template <class C>
struct ConvolvedRow {
  C of[kConvolvedColumns] = {};

  PKC_INLINE void add(const ConvolvedRow& other) {
    PKC_UNROLL
    for (int j = 0; j < kConvolvedColumns; ++j) of[j] += other.of[j];
  }
};

// One thread's part: a row, and some columns of one group.
template <class C>
class RowOfConvolution {
 public:
  // A row is an element of this volume, for any of its channels. The columns are those channels.
  static PKC_INLINE Volume result_of(const ConvolutionArrays& all) {
    if (all.form == ConvolutionForm::WeightGradient) return all.weight.swapped(0, 1);
    return all.form == ConvolutionForm::Forward ? all.maps : all.image;
  }

  PKC_INLINE RowOfConvolution(const ConvolutionArrays& all, int64_t row, int64_t block)
      : all_(all), row_(result_of(all), row) {
    const int64_t columns = result_of(all).shape[1] / all.groups;
    const int64_t blocks = ceil_div(columns, kConvolvedColumns);
    group_ = block / blocks;
    column_ = block % blocks * kConvolvedColumns;
    channel_ = group_ * columns + column_;
    live_ = int(min<int64_t>(kConvolvedColumns, columns - column_));
  }

  // Of the forward form or the weight's gradient, which differ in whether the window or the tap is the row.
  PKC_INLINE ConvolvedRow<C> run_from(int64_t first, int64_t depth) const {
    const bool is_forward = all_.form == ConvolutionForm::Forward;
    const Volume right = is_forward ? all_.weight.swapped(0, 1) : all_.maps;
    ConvolvedRow<C> chains;
    Odometer k(right, first);
    for (int64_t left = min<int64_t>(kRun, depth - first); left > 0; --left, k.advance(right))
      extend(chains, is_forward ? under_tap(row_, k) : under_tap(k, row_), right.at(k.outer, channel_, k.place), right);
    return chains;
  }

  PKC_INLINE ConvolvedRow<C> transposed() const {
    const int64_t depth = all_.map_channels();
    ConvolvedRow<C> total;
    for (Odometer tap(all_.weight, 0); !tap.outer; tap.advance(all_.weight)) {
      Place window;
      if (!find_window(tap.place, window)) continue;
      ConvolvedRow<C> of_tap;
      for (int64_t first = 0; first < depth; first += kRun) {
        ConvolvedRow<C> chains;
        for (int64_t k = group_ * depth + first; k < group_ * depth + min<int64_t>(first + kRun, depth); ++k)
          extend(chains, read<C>(all_.maps.at(row_.outer, k, window), all_.maps.type),
                 all_.weight.at(k, column_, tap.place), all_.weight);
        of_tap.add(chains);
      }
      total.add(of_tap);
    }
    return total;
  }

  PKC_INLINE void finish(const ConvolvedRow<C>& sums) const {
    const Volume result = result_of(all_);
    PKC_UNROLL
    for (int j = 0; j < kConvolvedColumns; ++j)
      if (j < live_) {
        const C bias = all_.bias.present() ? read<C>(all_.bias, channel_ + j) : 0;
        write(result.at(row_.outer, channel_ + j, row_.place), result.type, sums.of[j] + bias);
      }
  }

 private:
  PKC_INLINE void extend(ConvolvedRow<C>& chains, C left, const char* right, const Volume& of) const {
    PKC_UNROLL
    for (int j = 0; j < kConvolvedColumns; ++j)
      if (j < live_) chains.of[j] = fma(left, read<C>(right + j * of.stride[1], of.type), chains.of[j]);
  }

  PKC_INLINE C under_tap(const Odometer& window, const Odometer& tap) const {
    Place place;
    bool is_inside = true;
    PKC_UNROLL
    for (int axis = 0; axis < kSpace; ++axis) {
      place.of[axis] = all_.sliding.position(axis, window.place.of[axis], tap.place.of[axis]);
      is_inside &= uint64_t(place.of[axis]) < uint64_t(all_.image.shape[2 + axis]);
    }
    const int64_t channel = group_ * all_.image_channels() + tap.outer;
    return is_inside ? read<C>(all_.image.at(window.outer, channel, place), all_.image.type) : 0;
  }

  // The one that has this tap on the row's place, if there is one.
  PKC_INLINE bool find_window(Place tap, Place& window) const {
    PKC_UNROLL
    for (int axis = 0; axis < kSpace; ++axis) {
      const int64_t distance = row_.place.of[axis] - all_.sliding.position(axis, 0, tap.of[axis]);
      const int64_t stride = all_.sliding.stride[axis];
      window.of[axis] = stride == 1 ? distance : distance / stride;
      if (distance < 0 || window.of[axis] * stride != distance || window.of[axis] >= all_.maps.shape[2 + axis])
        return false;
    }
    return true;
  }

  const ConvolutionArrays& all_;
  const Odometer row_;
  int64_t group_, column_, channel_;  // the column is within the group, and the channel is the result's
  int live_;
};

// The weight's gradient has few rows and many runs. So threads along y take a run each, and one adds them in order.
template <class C>
__global__ void __launch_bounds__(kConvolutionThreads)
    convolution_kernel(const __grid_constant__ ConvolutionArrays all, int64_t rows, int64_t depth) {
  const int64_t bands = ceil_div(rows, blockDim.x);
  const int64_t row = blockIdx.x % bands * blockDim.x + threadIdx.x;
  const RowOfConvolution<C> own(all, min(row, rows - 1), blockIdx.x / bands);
  auto* shared = reinterpret_cast<ConvolvedRow<C>*>(pkc_shared_memory) + threadIdx.x;
  ConvolvedRow<C> sums;
  if (all.form == ConvolutionForm::Transposed) sums = own.transposed();
  for (int64_t first = 0; first < depth; first += blockDim.y * kRun) {
    const ConvolvedRow<C> chains = own.run_from(first + threadIdx.y * kRun, depth);
    if (blockDim.y == 1) {
      sums.add(chains);
      continue;
    }
    shared[threadIdx.y * blockDim.x] = chains;
    __syncthreads();
    for (unsigned run = 0; threadIdx.y == 0 && run < blockDim.y; ++run) sums.add(shared[run * blockDim.x]);
    __syncthreads();
  }
  if (row < rows && threadIdx.y == 0) own.finish(sums);
}

template <class C>
void launch_convolution(const ConvolutionArrays& all, Queue queue) {
  const Volume result = RowOfConvolution<C>::result_of(all);
  const int64_t rows = result.shape[0] * result.places();
  const bool is_gradient = all.form == ConvolutionForm::WeightGradient;
  const int64_t depth = is_gradient                            ? all.maps.shape[0] * all.maps.places()
                        : all.form == ConvolutionForm::Forward ? all.image_channels() * all.sliding.taps()
                                                               : 0;
  const int runs = is_gradient ? power_of_two_from(ceil_div(depth, kRun), 1, kConvolutionThreads / kWarp) : 1;
  const dim3 threads(power_of_two_from(rows, kWarp, kConvolutionThreads / runs), runs);
  const int64_t blocks = all.groups * ceil_div(result.shape[1] / all.groups, kConvolvedColumns);
  const size_t shared_bytes = runs > 1 ? threads.x * threads.y * sizeof(ConvolvedRow<C>) : 0;
  Launch(queue, grid_of(ceil_div(rows, threads.x) * blocks), threads, shared_bytes)
      .run(convolution_kernel<C>, all, rows, depth);
}

}  // namespace pkc::PKC_TARGET
