// The inner loops of a quantised product. They are built for more instruction sets than any other code is.
#pragma once
#include "math/quantized_formats.h"

namespace pkc::cpu {

constexpr int kPanelsForOneRow = 4;

// Some rows of x, times one tile of weights. A single row may take several whole tiles, up to that many panels.
struct IntegerTile {
  const char* x;  // the rounded rows: each one's first group, then each one's second, and so on
  int64_t rows, groups;
  const char* panels;
  int64_t panel_stride;  // it is 0 if a tile of two panels has only one left
  int count;             // of tiles
  int64_t tile_stride;
  float* totals;  // `columns` for each row or tile, on a cache line, and then room for as many integers
};

// For one format.
struct IntegerKernel {
  int columns;      // of a tile
  int group_bytes;  // of a rounded group
  // Writes a group every `stride` bytes.
  void (*round)(const float* x, int64_t groups, char* to, int64_t stride);
  void (*multiply)(const IntegerTile&);
};

// A vector backend has several sets of them, which all give the same bits. The first needs nothing beyond the backend.
struct IntegerKernels {
  const char* backend;
  const char* name;
  bool is_present;
  const IntegerKernel* by_format;
};

// Null beyond the last.
const IntegerKernels* integer_kernels(int number);
// The backend's last set that this processor has, and that is not left out.
const IntegerKernel& integer_kernel(const char* backend, Quantized format);
// For tests: a bit for each set to leave out.
void leave_out_integer_kernels(unsigned sets);

}  // namespace pkc::cpu
