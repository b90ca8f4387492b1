// Compares one set of integer kernels with the scalar definition, on random bytes and on the extremes.
// tools/check_integers.sh builds it for the instruction sets that a machine lacks.
#ifdef PKC_EMULATED
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
// Older versions of SIMDe lack these, or get them wrong.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_cvtph_ps(halves)                                                                         \
  simde_mm512_insertf32x8(simde_mm512_castps256_ps512(_mm256_cvtph_ps(_mm256_castsi256_si128(halves))), \
                          _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)), 1)
#endif

#include <cstdio>
#include <random>
#include <vector>

#include "cpu/integers/kernels.cpp"

using namespace pkc;
using namespace pkc::PKC_TARGET;

constexpr int kDepth = 768, kGroups = kDepth / kGroup, kMostRows = 11, kColumns = cpu::kPanelsForOneRow * kPanelRows;
std::mt19937 random_bits;

// The first two rows of weights have the least and the greatest of every field.
std::vector<char> random_panels(const Scheme& scheme, int64_t stride) {
  std::vector<char> panels(cpu::kPanelsForOneRow * stride);
  for (char& byte : panels) byte = char(random_bits());
  for (int output = 0; output < kColumns; ++output)
    for (int number = 0; number < kDepth / scheme.block; ++number) {
      const PanelLane lane = lane_of(scheme, panels.data(), stride, output, number);
      OpenBlock block;
      lane.read(block);
      if (output < 2) memset(&block, -output, sizeof block);
      block.scale = scheme.scale_is_exponent() ? random_bits() % 140 : random_bits() & 0xb7ff;
      block.offset = random_bits() & 0xb7ff;
      lane.write(block);
    }
  return panels;
}

float by_definition(const Scheme& scheme, char* panels, int64_t stride, int output, const float* x) {
  RoundedGroup rounded[kGroups];
  for (int g = 0; g < kGroups; ++g) rounded[g] = rounded_group(scheme.block, g, [&](int64_t k) { return x[k]; });
  float total = 0, term[1];
  for (int g = 0; g < kGroups; g += scheme.groups()) {
    block_terms(lane_of(scheme, panels, stride, output, g / scheme.groups()), rounded + g, 0, 1, term);
    total = __builtin_fmaf(term[0], rounded[g].step, total);
  }
  return total;
}

int main() {
  static float x[kMostRows][kDepth];
  const float sizes[kMostRows] = {1, 1, 1, 1e-44f, 1e-40f, 1e30f, 1, 0, 1, 1, 1};
  for (int r = 0; r < kMostRows; ++r)
    for (float& value : x[r])
      value = r == 1 ? 1 : r == 2 ? -1 : sizes[r] * std::normal_distribution<float>()(random_bits);
  x[6][300] = Format<float>::kInfinity;
  x[8][5] = Format<float>::kNan;

  int compared = 0, wrong = 0;
  for (int format = 0; format < kQuantizedFormats; ++format) {
    const Scheme scheme = scheme_of(Quantized(format));
    const cpu::IntegerKernel& kernel = kernels[format];
    const int64_t stride = kDepth / scheme.block * PanelLayout(scheme).bytes;
    std::vector<char> panels = random_panels(scheme, stride), rounded(kMostRows * kGroups * kernel.group_bytes);
    for (int first = 0; first < kMostRows; ++first)
      for (const int rows : {1, kMostRows - first}) {
        for (int r = 0; r < rows; ++r)
          kernel.round(x[first + r], kGroups, &rounded[r * kernel.group_bytes], rows * kernel.group_bytes);
        const int tiles = rows == 1 ? kColumns / kernel.columns : 1, columns = tiles * kernel.columns;
        alignas(64) float totals[2 * kMostRows * kColumns];
        kernel.multiply({rounded.data(), rows, kGroups, panels.data(), stride, tiles, kTilePanels * stride, totals});
        for (int i = 0; i < rows * columns; ++i, ++compared) {
          const float expected = by_definition(scheme, panels.data(), stride, i % columns, x[first + i / columns]);
          wrong += expected == expected ? bits(totals[i]) != bits(expected) : totals[i] == totals[i];
        }
      }
  }
  printf("%d of %d results differ\n", wrong, compared);
  return wrong != 0;
}
