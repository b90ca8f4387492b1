// The register tile for a factor that lies in panels already: weights, or the keys and values of the cache's pages.
#pragma once
#include "cpu/llm/calls.h"
#include "cpu/loops/tile.h"

namespace pkc::PKC_TARGET {

using cpu::kPanelColumns;
constexpr int kGroupPanels = 4, kGroupColumns = kGroupPanels * kPanelColumns;
constexpr int kPanelTileRows = kLanes == 1 ? 1 : kTileRows;

// Some rows of a group of panels, which stand side by side.
struct PanelRows {
  const char* panel[kGroupPanels];  // the last is repeated where the group has fewer
  const char* ahead[kGroupPanels];  // as many bytes from each of these are asked for meanwhile
  int64_t depth;
};

struct PanelTile {
  const Real* a;  // by rows, with the depth of all the parts
  int64_t a_pitch;
  const PanelRows* parts;  // the chains run through one after another
  int64_t count;
  Type type;
  int panels;
  Real* sums;  // with room for a whole group
  int64_t sums_pitch;
  Earlier earlier;
};

void multiply_panels(PanelTile tile, int64_t rows);

}  // namespace pkc::PKC_TARGET
