#include "cpu/windows/pooling.h"

#include "cpu/loops/workers.h"
#include "cpu/windows/boxes.h"

namespace pkc::PKC_TARGET {
namespace {

// What each result depends on, by axis.
class Reaches {
 public:
  Reaches(const Volume& result, Callback<int, int64_t, Range&> reach)
      : memory_(new Range[result.shape[2] + result.shape[3] + result.shape[4]]) {
    Range* next = memory_.get();
    for (int axis = 0; axis < kSpace; ++axis) {
      of[axis] = next;
      for (int64_t index = 0; index < result.shape[2 + axis]; ++index) reach(axis, index, *next++);
    }
  }

  // The box of the data that holds all that these results depend on.
  Box data_for(const Box& results) const {
    Box data = results;
    for (int axis = 0; axis < kSpace; ++axis) {
      int64_t low = INT64_MAX, high = 0;
      for (int64_t i = 0; i < results.count[1 + axis]; ++i) {
        const Range range = of[axis][results.first[1 + axis] + i];
        if (!range.count) continue;
        low = min(low, range.first);
        high = max(high, range.first + (range.count - 1) * range.step + 1);
      }
      data.first[1 + axis] = min(low, high);
      data.count[1 + axis] = high - min(low, high);
    }
    return data;
  }

  int64_t most_data(const Boxes& boxes) const {
    int64_t most = 0;
    for (int64_t number = 0; number < boxes.count; ++number) most = max(most, data_for(boxes[number]).places());
    return most;
  }

  const Range* of[kSpace];

 private:
  std::unique_ptr<Range[]> memory_;
};

// Where every array allows it, the samples count as more channels, which fills the lanes.
void merge_samples(Volume* volumes, int count) {
  for (int slot = 0; slot < count; ++slot) {
    const Volume& each = volumes[slot];
    if (each.present() && each.shape[1] > 1 && each.stride[0] != each.shape[1] * each.stride[1]) return;
  }
  for (int slot = 0; slot < count; ++slot) {
    Volume& each = volumes[slot];
    if (each.shape[1] == 1) each.stride[1] = each.stride[0];
    each.shape[1] *= std::exchange(each.shape[0], 1);
  }
}

}  // namespace

void run_pooling(const Call& call, Callback<int, int64_t, Range&> reach, Callback<const PooledBox&> pool) {
  const int inputs = call.declared->inputs, outputs = call.declared->outputs;
  Volume volumes[3];
  for (int slot = 0; slot < inputs + outputs; ++slot) volumes[slot] = Volume(call, slot);
  merge_samples(volumes, inputs + outputs);
  const Volume &data = volumes[0], &result = volumes[inputs];
  const Reaches reaches(result, reach);

  // A box and its data fit the cache, unless the windows overlap so far that most of the data would be copied again.
  constexpr int64_t kPlaces = (24 << 10) / kPooledChannels;
  const Volume sample = result.sliced(0, 0, 1);
  int64_t most = kPlaces / (1 + data.places() / result.places());
  Boxes boxes(sample, most);
  int64_t staged = reaches.most_data(boxes);
  while (boxes.count > 1 && boxes.count * staged > 4 * data.places()) {
    boxes = Boxes(sample, most = 2 * most + 1);
    staged = reaches.most_data(boxes);
  }
  const int64_t of_input = staged * kPooledChannels, of_output = boxes.largest.places() * kPooledChannels;
  const int64_t blocks = ceil_div(result.shape[1], kPooledChannels);
  const int64_t threads = threads_for(8. * (data.size() + result.size()));
  const int64_t bytes = (inputs * of_input + outputs * of_output) * sizeof(Real);

  share_out(result.shape[0] * boxes.count * blocks, threads, bytes, [&](int64_t item, char* memory) {
    static thread_local cpu::Progress progress;
    Box results = boxes[item / blocks % boxes.count];
    results.first[0] = item / blocks / boxes.count;
    const Box needed = reaches.data_for(results);
    const int64_t channel = item % blocks * kPooledChannels;
    const int64_t channels = min<int64_t>(kPooledChannels, result.shape[1] - channel);
    const Steps steps = interleaved(needed.of(data), kPooledChannels);
    Real* next = reinterpret_cast<Real*>(memory);
    if (channels < kPooledChannels) memset(next, 0, inputs * of_input * sizeof(Real));  // stray values could be slow

    PooledBox box{};
    for (int slot = 0; slot < inputs; ++slot, next += of_input) {
      (slot ? read_indices : read_volume)(needed.of(volumes[slot]).sliced(1, channel, channels), next, steps);
      box.data[slot] = next;
    }
    for (int slot = 0; slot < outputs; ++slot, next += of_output) box.out[slot] = next;
    for (int axis = 0; axis < kSpace; ++axis) {
      box.reach[axis] = reaches.of[axis];
      box.results[axis] = {results.first[1 + axis], results.count[1 + axis]};
      box.steps[axis] = steps.of[2 + axis];
      box.start -= needed.first[1 + axis] * box.steps[axis];
    }
    pool(box);
    for (int slot = 0; slot < outputs && volumes[inputs + slot].present(); ++slot) {
      const Volume part = results.of(volumes[inputs + slot]).sliced(1, channel, channels);
      (slot ? write_indices : write_volume)(part, box.out[slot], interleaved(part, kPooledChannels));
    }
    progress.add(of_input + of_output);
  });
}

}  // namespace pkc::PKC_TARGET
