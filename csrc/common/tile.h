// Small matrix products on tiles of rows that stay in the first-level cache. BLAS is slow on matrices this narrow.
#pragma once

#include "common/parallel.h"
#include "common/simd.h"

namespace dyood::DYOOD_BACKEND {

constexpr int kTileRows = 32;

// A matrix in scratch memory. Rows are padded with zeros to whole vectors, so any width is a multiple of four.
template <class T> struct Tiled {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>;

  V* data;
  int64_t vectors;

  // Takes its rows from the front of `arena`.
  Tiled(V*& arena, int64_t rows, int64_t width) : data(arena), vectors(ceil_div(width, W)) { arena += rows * vectors; }

  DYOOD_INLINE V* operator[](int64_t row) const { return data + row * vectors; }
  DYOOD_INLINE int64_t padded() const { return vectors * W; }
  DYOOD_INLINE const T* scalars() const { return reinterpret_cast<const T*>(data); }

  // Fills `rows` rows from a dense matrix that has only `present` of them.
  DYOOD_INLINE void read(const T* from, int64_t width, int64_t present, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t j = 0; j < vectors; ++j)
        (*this)[row][j] = row < present ? load_first(from + row * width + j * W, width - j * W) : V{};
  }

  // Fills the matrix, and its padding rows, with the transpose of a dense [width, rows] matrix.
  void read_transposed(const T* from, int64_t width, int64_t rows) const {
    clear(data, ceil_div(rows, W) * W * vectors);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < width; ++column)
        (*this)[row][column / W][column % W] = from[column * rows + row];
  }

  DYOOD_INLINE void write(T* to, int64_t width, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t j = 0; j < vectors; ++j) store_first(to + row * width + j * W, (*this)[row][j], width - j * W);
  }
};

template <class T> DYOOD_INLINE int64_t padded_width(int64_t width) { return ceil_div(width, kLanes<T>) * kLanes<T>; }

template <int Rows, int Vectors, bool Transposed, class T, class Start, class Finish>
DYOOD_INLINE void multiply_block(Tiled<T> a, Tiled<T> b, int64_t depth, int64_t row, int64_t j, const Start& start,
                                 const Finish& finish) {
  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < Vectors; ++c) sums[r][c] = start(row + r, j + c);
  const int64_t stride = a.padded();
  const T* left = a.scalars() + (Transposed ? row : row * stride);
  for (int64_t i = 0; i < depth; ++i, left += Transposed ? stride : 1)
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
      for (int c = 0; c < Vectors; ++c) sums[r][c] += left[Transposed ? r : r * stride] * b[i][j + c];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < Vectors; ++c) finish(row + r, j + c, sums[r][c]);
}

// Calls finish(row, j, start(row, j) + vector j of that row of a b), with a transposed if asked. `rows` is a tile's or
// a padded width.
template <bool Transposed = false, class T, class Start, class Finish>
DYOOD_INLINE void multiply(Tiled<T> a, Tiled<T> b, int64_t rows, int64_t depth, const Start& start,
                           const Finish& finish) {
  constexpr int kRows = kVectorBytes == 64 ? 8 : 4;  // as many sums as fit in half of the registers
  for (int64_t row = 0; row < rows; row += kRows) {
    int64_t j = 0;
    for (; j + 2 <= b.vectors; j += 2) multiply_block<kRows, 2, Transposed>(a, b, depth, row, j, start, finish);
    if (j < b.vectors) multiply_block<kRows, 1, Transposed>(a, b, depth, row, j, start, finish);
  }
}

// out += a' b over one tile: a weight's gradient.
template <class T> DYOOD_INLINE void add_outer_products(Tiled<T> a, Tiled<T> b, Tiled<T> out) {
  multiply<true>(
      a, b, a.padded(), kTileRows, [](int64_t, int64_t) { return Vec<T>{}; },
      [=](int64_t row, int64_t j, Vec<T> sum) { out[row][j] += sum; });
}

// out = the sum of the rows of a dense [rows, width] matrix.
template <class T> void sum_rows(const T* matrix, int64_t rows, int64_t width, T* out) {
  for (int64_t at = 0; at < width; at += kLanes<T>) {
    Vec<T> sum{};
    for (int64_t row = 0; row < rows; ++row) sum += load_first(matrix + row * width + at, width - at);
    store_first(out + at, sum, width - at);
  }
}

// Calls body(first row, rows) for the tiles of one of `chunks` parts of `rows` rows.
template <class Body> DYOOD_INLINE void for_tiles(int64_t rows, int64_t chunks, int64_t chunk, const Body& body) {
  Range tiles = piece(ceil_div(rows, kTileRows), chunks, chunk);
  for (int64_t first = tiles.begin * kTileRows; first < tiles.end * kTileRows; first += kTileRows)
    body(first, smaller<int64_t>(kTileRows, rows - first));
}

}  // namespace dyood::DYOOD_BACKEND
