#include "cpu/loops/planes.h"

#include "cpu/loops/workers.h"

namespace pkc::PKC_TARGET {

// A thread takes a block of whole sets at a time.
void run_planes(const Call& call, const PlanesParams& params, Callback<const SetOfPlanes&> run) {
  constexpr int64_t kElements = 1 << 14, kLine = 64 / sizeof(Real);
  const int inputs = call.declared->inputs;
  Volume volumes[3];
  bool is_copied[3], has_channels_last = false;
  int copies = 0;
  for (int slot = 0; slot <= inputs; ++slot) {
    const Volume& each = volumes[slot] = Volume(call, slot);
    is_copied[slot] = each.present() && (each.type != kTypeOf<Real> || each.stride[4] != sizeof(Real));
    has_channels_last |= is_copied[slot] && each.stride[1] == size_of(each.type);
    copies += is_copied[slot];
  }
  const int64_t samples = volumes[0].shape[0], channels = volumes[0].shape[1], places = volumes[0].shape[4];
  const int64_t sets_across = channels / params.set_channels;
  const int64_t sets_down = params.sets_down(samples);
  const int64_t threads = threads_for(8. * volumes[0].size());
  const int64_t wanted = max<int64_t>(kElements / (params.set_size + 16), 1);
  // A copied plane takes at least a vector, so many short ones would need many times their own memory.
  const bool is_padded = places < kLanes && params.set_samples > kElements / kLine;
  const int64_t fewest = has_channels_last && !is_padded ? ceil_div(kLine, params.set_channels) : 1;
  const int64_t across = min(sets_across, ceil_div(wanted, fewest) * fewest);
  const int64_t down = min(sets_down, ceil_div(wanted, across));
  const int64_t blocks_across = ceil_div(sets_across, across);

  const int64_t pitch = pitch_for(places);
  const Steps steps{{across * params.set_channels * pitch, pitch, 0, 0, 1}, kVolumeAxes - 1};
  const int64_t copy_size = down * params.set_samples * steps.of[0];
  share_out(
      ceil_div(sets_down, down) * blocks_across, threads, copies * copy_size * sizeof(Real),
      [&](int64_t item, char* memory) {
        const Range rows{item / blocks_across * down, min(down, sets_down - item / blocks_across * down)};
        const Range columns{item % blocks_across * across, min(across, sets_across - item % blocks_across * across)};
        SetOfPlanes block{.places = places};
        Volume parts[3];
        Real* copy = reinterpret_cast<Real*>(memory);
        for (int slot = 0; slot <= inputs; ++slot) {
          const Volume& part = parts[slot] =
              volumes[slot]
                  .sliced(0, rows.first * params.set_samples, rows.count * params.set_samples)
                  .sliced(1, columns.first * params.set_channels, columns.count * params.set_channels);
          block.of[slot] = {part.data, part.stride[0], part.stride[1]};
          if (!is_copied[slot]) continue;
          block.of[slot] = {reinterpret_cast<char*>(copy), steps.of[0] * int64_t(sizeof(Real)),
                            pitch * int64_t(sizeof(Real))};
          if (slot < inputs) read_volume(part, copy, steps);
          copy += copy_size;
        }
        for (int64_t i = 0; i < rows.count; ++i)
          for (int64_t j = 0; j < columns.count; ++j) {
            SetOfPlanes set = block;
            set.number = (rows.first + i) * sets_across + columns.first + j;
            set.samples = {(rows.first + i) * params.set_samples, params.set_samples};
            set.channels = {(columns.first + j) * params.set_channels, params.set_channels};
            for (auto& each : set.of)
              each.first += i * params.set_samples * each.sample_stride + j * params.set_channels * each.channel_stride;
            run(set);
          }
        if (is_copied[inputs]) write_volume(parts[inputs], reinterpret_cast<Real*>(block.of[inputs].first), steps);
      });
}

}  // namespace pkc::PKC_TARGET
