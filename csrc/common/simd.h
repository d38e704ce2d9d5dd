// Vectors as wide as the instruction set being compiled, on GCC's and Clang's vector extensions.
#pragma once

#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Kernels treat a vector as groups of four lanes, called quads, because shuffles inside one are cheap everywhere.
template <class T> constexpr int kLanes = kVectorBytes / sizeof(T) < 4 ? 4 : kVectorBytes / sizeof(T);

template <class T> struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes<T> * sizeof(T))));
};
template <class T> using Vec = typename VectorOf<T>::type;
template <class V> using Scalar = std::decay_t<decltype(std::declval<V>()[0])>;
template <class V> using Integers = decltype(V{} < V{});
template <class V> constexpr int kWidth = sizeof(V) / sizeof(Scalar<V>);
template <class V> constexpr bool kSingle = sizeof(Scalar<V>) == 4;

template <class T> DYOOD_INLINE Vec<T> splat(T value) { return value - Vec<T>{}; }

template <class T> DYOOD_INLINE Vec<T> load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T> DYOOD_INLINE void store(T* to, Vec<T> vector) { std::memcpy(to, &vector, sizeof vector); }

// Loads `count` values, if that is less than a vector, and fills up with zeros.
template <class T> DYOOD_INLINE Vec<T> load_first(const T* from, int64_t count) {
  if (count >= kLanes<T>) return load(from);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#endif
  Vec<T> vector{};
  for (int lane = 0; lane < count; ++lane) vector[lane] = from[lane];
  return vector;
}

template <class T> DYOOD_INLINE void store_first(T* to, Vec<T> vector, int64_t count) {
  if (count >= kLanes<T>) return store(to, vector);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_ps(to, (1u << count) - 1, vector);
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
}

// Loads consecutive values into the lanes whose bit is set, and zeros into the others.
template <class T> DYOOD_INLINE Vec<T> load_spread(const T* from, unsigned lanes) {
  if (lanes == (1u << kLanes<T>)-1) return load(from);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_maskz_expand_ps(lanes, load_first(from, __builtin_popcount(lanes)));
#endif
  Vec<T> vector{};
  for (; lanes; lanes &= lanes - 1) vector[__builtin_ctz(lanes)] = *from++;
  return vector;
}

template <class T> DYOOD_INLINE void store_packed(T* to, Vec<T> vector, unsigned lanes) {
  if (lanes == (1u << kLanes<T>)-1) return store(to, vector);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4)
    return store_first<T>(to, _mm512_maskz_compress_ps(lanes, vector), __builtin_popcount(lanes));
#endif
  for (; lanes; lanes &= lanes - 1) *to++ = vector[__builtin_ctz(lanes)];
}

template <class T> DYOOD_INLINE void prefetch(const T* row, int64_t length) {
  for (int64_t i = 0; i < length; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
}

template <class Pattern, class V, int... Lane>
DYOOD_INLINE V shuffle_lanes(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane, kWidth<V>)...);
#else
  return __builtin_shuffle(a, b, Integers<V>{Pattern::source(Lane, kWidth<V>)...});
#endif
}

// Lane i of the result is lane Pattern::source(i, width) of a and b laid end to end.
template <class Pattern, class V> DYOOD_INLINE V shuffle(V a, V b) {
  return shuffle_lanes<Pattern>(a, b, std::make_integer_sequence<int, kWidth<V>>{});
}

template <int Bit> struct Across {
  static constexpr int source(int lane, int) { return lane ^ Bit; }
};

// The same choice in every quad: 0 to 3 from the first vector, 4 to 7 from the second.
template <int A, int B, int C, int D> struct InQuads {
  static constexpr int source(int lane, int width) {
    int choice = lane % 4 == 0 ? A : lane % 4 == 1 ? B : lane % 4 == 2 ? C : D;
    return lane / 4 * 4 + choice % 4 + choice / 4 * width;
  }
};

template <int Bit, class V> DYOOD_INLINE V across(V vector) { return shuffle<Across<Bit>>(vector, vector); }

// Each lane becomes the sum of the lanes that differ from it only in the bits From, 2 From, ... below To.
template <int From, int To, class V> DYOOD_INLINE V sum_across(V vector) {
  if constexpr (From >= To) return vector;
  else return sum_across<2 * From, To>(vector + across<From>(vector));
}

template <class V> DYOOD_INLINE Scalar<V> sum_lanes(V vector) { return sum_across<1, kWidth<V>>(vector)[0]; }

template <class V> DYOOD_INLINE V quad_max(V vector) {
  vector = larger(vector, across<1>(vector));
  return larger(vector, across<2>(vector));
}

template <int Lane, class V> DYOOD_INLINE V quad_broadcast(V vector) {
  return shuffle<InQuads<Lane, Lane, Lane, Lane>>(vector, vector);
}

template <class V> DYOOD_INLINE void quad_broadcasts(V vector, V* out) {
  out[0] = quad_broadcast<0>(vector), out[1] = quad_broadcast<1>(vector);
  out[2] = quad_broadcast<2>(vector), out[3] = quad_broadcast<3>(vector);
}

// Transposes the 4 x 4 matrix that four vectors hold in each quad.
template <class V> DYOOD_INLINE void quad_transpose(const V* in, V* out) {
  V a = shuffle<InQuads<0, 4, 1, 5>>(in[0], in[1]), b = shuffle<InQuads<2, 6, 3, 7>>(in[0], in[1]);
  V c = shuffle<InQuads<0, 4, 1, 5>>(in[2], in[3]), d = shuffle<InQuads<2, 6, 3, 7>>(in[2], in[3]);
  out[0] = shuffle<InQuads<0, 1, 4, 5>>(a, c), out[1] = shuffle<InQuads<2, 3, 6, 7>>(a, c);
  out[2] = shuffle<InQuads<0, 1, 4, 5>>(b, d), out[3] = shuffle<InQuads<2, 3, 6, 7>>(b, d);
}

// Lane i of each quad of the result is the sum of that quad of in[i].
template <class V> DYOOD_INLINE V quad_sums(const V* in) {
  V a = shuffle<InQuads<0, 4, 1, 5>>(in[0], in[1]) + shuffle<InQuads<2, 6, 3, 7>>(in[0], in[1]);
  V b = shuffle<InQuads<0, 4, 1, 5>>(in[2], in[3]) + shuffle<InQuads<2, 6, 3, 7>>(in[2], in[3]);
  return shuffle<InQuads<0, 1, 4, 5>>(a, b) + shuffle<InQuads<2, 3, 6, 7>>(a, b);
}

// 0, 1, 2, ... modulo Period.
template <class V, int Period = kWidth<V>> DYOOD_INLINE Integers<V> lane_numbers() {
  Integers<V> numbers{};
  for (int lane = 0; lane < kWidth<V>; ++lane) numbers[lane] = lane % Period;
  return numbers;
}

}  // namespace dyood::DYOOD_BACKEND
