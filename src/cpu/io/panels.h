// Moves a matrix of any type and layout into dense panels of Reals, and results back out.
#pragma once
#include "core/matrix.h"
#include "cpu/simd/vector.h"

namespace pkc::PKC_TARGET {

template <Type T>
using TypeTag = std::integral_constant<Type, T>;

// Calls use(tag) and returns true, if whole vectors of this type can be moved.
PKC_INLINE bool with_vector_type(Type type, auto use) {
  if (type == kTypeOf<Real>) return use(TypeTag<kTypeOf<Real>>()), true;
  if constexpr (kIsFloat<Real>) {
    if (type == Type::BFloat16) return use(TypeTag<Type::BFloat16>()), true;
    if (type == Type::Float16) return use(TypeTag<Type::Float16>()), true;
  }
  return false;
}

PKC_INLINE int64_t whole_vectors(int64_t count) { return ceil_div(count, kLanes) * kLanes; }

// Calls use(j, vector) with columns j of kLanes contiguous rows, for each j below kTransposed<T>.
template <Type T>
constexpr int kTransposed = T == Type::BFloat16 && kLanes > 1 ? 2 * kLanes : kLanes;
template <Type T, class V = Vector>
PKC_INLINE void each_transposed(const char* corner, int64_t stride, auto use) {
  if constexpr (kTransposed<T> > kLanes) {
    // Two at a time, as one word, which halves the shuffles.
    each_transposed<Type::Float32>(corner, stride, [&](int j, auto both) PKC_LAMBDA {
      use(2 * j, from_bits(bits(both) << 16));
      use(2 * j + 1, from_bits(bits(both) & decltype(bits(both))(0xffff0000u)));
    });
  } else if constexpr (T == Type::Float32 && requires { Memory<V>::transpose_four_columns; }) {
    each_index<kLanes / 4>([&](int part) PKC_LAMBDA {
      Vector four[4];
      Memory<V>::transpose_four_columns(corner, stride, 4 * part, four);
      each_index<4>([&](int j) PKC_LAMBDA { use(4 * part + j, four[j]); });
    });
  } else {
    Vector square[kLanes];
    each_index<kLanes>([&](int i) PKC_LAMBDA { square[i] = Io::load<T>(corner + i * stride, Full{}); });
    Io::transpose(square);
    each_index<kLanes>([&](int j) PKC_LAMBDA { use(j, square[j]); });
  }
}

// Each Width columns become a panel of `rows` rows. The last vector of a row is filled up with zeros.
// Panels lie one row further apart, so that they do not all start in one set of the cache.
template <int Width>
class Panels {
 public:
  PKC_INLINE Panels(Real* start, int64_t rows) : start_(start), rows_(rows) {}

  PKC_INLINE Real* at(int64_t row, int64_t column) const {
    return start_ + (uint64_t(column) / Width * (rows_ + 1) + row) * Width + uint64_t(column) % Width;
  }

  __attribute__((noinline)) void fill(const Matrix& from, int64_t columns) const {
    const auto by_rows = [&](auto tag) { fill_by_rows<tag.value>(from, columns); };
    const auto by_columns = [&](auto tag) { fill_by_columns<tag.value>(from, columns); };
    if (from.lies_by_rows() && with_vector_type(from.type, by_rows)) return;
    if (from.lies_by_columns() && with_vector_type(from.type, by_columns)) return;
    for (int64_t row = 0; row < rows_; ++row)
      for (int64_t column = 0; column < whole_vectors(columns); ++column)
        *at(row, column) = column < columns ? read<Real>(from.at(row, column), from.type) : 0;
  }

 private:
  template <Type T>
  void fill_by_rows(const Matrix from, int64_t columns) const {
    const Panels to = *this;
    for (int64_t row = 0; row < to.rows_; ++row) {
      const char* source = from.at(row, 0);
      int64_t column = 0;
      for (; column + Width <= columns; column += Width) {
        Real* target = to.at(row, column);
#pragma GCC unroll 4
        for (int i = 0; i < Width; i += kLanes)
          store_reals(target + i, Io::load<T>(source + (column + i) * size_of(T), Full{}));
      }
      Real* target = to.at(row, column);
      for (; column + kLanes <= columns; column += kLanes, target += kLanes)
        store_reals(target, Io::load<T>(source + column * size_of(T), Full{}));
      if (column < columns) store_reals(target, Io::load<T>(source + column * size_of(T), int(columns - column)));
    }
  }

  template <Type T>
  void fill_by_columns(const Matrix from, int64_t columns) const {
    const int64_t rows = rows_;
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int live = int(min<int64_t>(kLanes, columns - column));
      const char* source = from.at(0, column);
      Real* target = at(0, column);
      int64_t row = 0;
      for (; live == kLanes && row + kTransposed<T> <= rows; row += kTransposed<T>)
        each_transposed<T>(source + row * size_of(T), from.step,
                           [&](int j, Vector values) PKC_LAMBDA { store_reals(target + (row + j) * Width, values); });
      for (; row < rows; row += kLanes) {
        const int count = int(min<int64_t>(kLanes, rows - row));
        Vector square[kLanes] = {};
        for (int i = 0; i < live; ++i) square[i] = Io::load<T>(source + i * from.step + row * size_of(T), count);
        Io::transpose(square);
        for (int j = 0; j < count; ++j) store_reals(target + (row + j) * Width, square[j]);
      }
    }
  }

  Real* start_;
  int64_t rows_;
};

// Any long piece would do. This is the pitch of a row in few_rows.cpp, so the two share their code.
constexpr int kLongestRow = 4096 + 16;

// `to` must have room for whole vectors.
PKC_INLINE void read_row(const Matrix& from, int64_t columns, Real* to) {
  for (int64_t column = 0; column < columns; column += kLongestRow)
    Panels<kLongestRow>(to + column, 1).fill(from.from(0, column), min<int64_t>(kLongestRow, columns - column));
}

// Writes a buffer whose rows have whole vectors.
inline void write_matrix(const Real* from, int64_t stride, int64_t rows, int64_t columns, const Matrix to) {
  const auto by_rows = [&](auto tag) {
    for (int64_t row = 0; row < rows; ++row) {
      int64_t column = 0;
      for (; column + kLanes <= columns; column += kLanes)
        Io::store<tag.value>(to.at(row, column), load_reals(from + row * stride + column), Full{});
      if (column < columns)
        Io::store<tag.value>(to.at(row, column), load_reals(from + row * stride + column), int(columns - column));
    }
  };
  const auto by_columns = [&](auto tag) {
    for (int64_t column = 0; column < columns; column += kLanes)
      for (int64_t row = 0; row < rows; row += kLanes) {
        const int count = int(min<int64_t>(kLanes, rows - row));
        Vector square[kLanes];
        PKC_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load_reals(from + (row + min(i, count - 1)) * stride + column);
        Io::transpose(square);
        for (int j = 0; j < kLanes && column + j < columns; ++j)
          Io::store<tag.value>(to.at(row, column + j), square[j], count);
      }
  };
  if (to.lies_by_rows() && with_vector_type(to.type, by_rows)) return;
  if (to.lies_by_columns() && with_vector_type(to.type, by_columns)) return;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      write(to.at(row, column), to.type, from[row * stride + column]);
}

}  // namespace pkc::PKC_TARGET
