#include "cpu/llm/panel_tile.h"

namespace pkc::PKC_TARGET {
namespace {

constexpr int kPanelVectors = kPanelColumns / kLanes;

// Few rows take several panels at once, so that there are enough chains to keep the multiply-adders busy.
constexpr int panels_at_once(int rows) {
  const int vectors = rows <= 2 ? 8 / rows : kTileVectors;
  const int panels = vectors / kPanelVectors;
  return panels < 1 ? 1 : panels > kGroupPanels ? kGroupPanels : panels;
}

template <Type T, int Rows>
void multiply_panel_rows(const PanelTile& tile) {
  constexpr int kAtOnce = panels_at_once(Rows), kUnroll = kLanes == 1 ? 1 : 4;
  constexpr int kRowBytes = kPanelColumns * size_of(T);
  const int64_t pitch = tile.sums_pitch;
  int64_t offsets[Rows] = {};
  each_index<Rows - 1>([&](int i) PKC_LAMBDA { pin(offsets[i + 1] = (i + 1) * tile.a_pitch * sizeof(Real)); });
  for (int first = 0; first < tile.panels; first += kAtOnce) {
    Real* sums = tile.sums + first * kPanelColumns;
    Chains<Rows, kAtOnce * kPanelVectors> chains;
    if (tile.earlier == Earlier::Continue)
      chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA { sum = load_reals(sums + i * pitch + j * kLanes); });
    else
      chains.each([](Vector& sum, int, int) PKC_LAMBDA { sum = 0; });

    const char* a = reinterpret_cast<const char*>(tile.a);
    for (const PanelRows* part = tile.parts; part < tile.parts + tile.count; ++part) {
      const char *b[kAtOnce], *ahead[kAtOnce];
      each_index<kAtOnce>([&](int p) PKC_LAMBDA {
        b[p] = part->panel[first + p];
        ahead[p] = part->ahead[first + p];
      });
      const auto take = [&](auto count) PKC_LAMBDA {
        each_index<count>([&](int k) PKC_LAMBDA {
          chains.extend([&](int i) PKC_LAMBDA { return a + offsets[i] + k * sizeof(Real); },
                        [&](int j) PKC_LAMBDA {
                          const int within = k * kRowBytes + j % kPanelVectors * kLanes * size_of(T);
                          return Io::load<T>(b[j / kPanelVectors] + within, Full{});
                        });
          if (k * kRowBytes % 64 == 0)
            each_index<kAtOnce>([&](int p) PKC_LAMBDA { __builtin_prefetch(ahead[p] + k * kRowBytes, 0, 2); });
        });
        pin(a += count * sizeof(Real));
        each_index<kAtOnce>([&](int p) PKC_LAMBDA {
          pin(b[p] += count * kRowBytes);
          ahead[p] += count * kRowBytes;
        });
      };
      int64_t left = part->depth;
      for (; left >= kUnroll; left -= kUnroll) take(std::integral_constant<int, kUnroll>());
      for (; left > 0; --left) take(std::integral_constant<int, 1>());
    }

    if (tile.earlier == Earlier::Add)
      chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA { sum = load_reals(sums + i * pitch + j * kLanes) + sum; });
    else if (tile.earlier == Earlier::Replace)
      chains.each([](Vector& sum, int, int) PKC_LAMBDA { sum = sum + 0; });
    chains.each([&](Vector sum, int i, int j) PKC_LAMBDA { store_reals(sums + i * pitch + j * kLanes, sum); });
  }
}

}  // namespace

void multiply_panels(PanelTile tile, int64_t rows) {
  with_vector_type(tile.type, [&](auto tag) {
    with_indices<kPanelTileRows>([&](auto... i) {
      static constexpr void (*kByRows[])(const PanelTile&) = {multiply_panel_rows<decltype(tag)::value, i + 1>...};
      while (rows > 0) {
        // Two tiles of four rows are faster than one of six and one of two.
        const int64_t own = rows > kPanelTileRows && rows < 2 * kPanelTileRows ? (rows + 1) / 2 : rows;
        const int64_t taken = min<int64_t>(own, kPanelTileRows);
        kByRows[taken - 1](tile);
        tile.a += taken * tile.a_pitch;
        tile.sums += taken * tile.sums_pitch;
        rows -= taken;
      }
    });
  });
}

}  // namespace pkc::PKC_TARGET
