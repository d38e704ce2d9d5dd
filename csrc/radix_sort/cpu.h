// A stable sort of integers by their bits from `first_bit` up. Bits in which no two of them differ cost nothing.
#pragma once

#include <utility>

#include "common/parallel.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct RadixSortArgs {
  T* keys;  // sorted in place
  int64_t count, first_bit;

  void describe(Fields& fields) const { DYOOD_FIELDS(keys, count, first_bit); }
};

template <class T> void radix_sort(const RadixSortArgs<T>& a, const Context& context) {
  constexpr uint64_t kSign = uint64_t(1) << 63;
  const int digit_bits = a.count < 1 << 14 ? 8 : 11;
  const int64_t digits = 1 << digit_bits, parts = smaller<int64_t>(context.threads, 1 + (a.count >> 17));
  Scratch<T> spare(1, a.count);
  Scratch<int64_t> places(parts, digits);
  T *from = a.keys, *to = spare[0];
  uint64_t differing = 0;
  for (int64_t i = 1; i < a.count; ++i) differing |= from[i] ^ from[0];

  for (int shift = a.first_bit; shift < 64 && differing >> shift; shift += digit_bits) {
    shift += __builtin_ctzll(differing >> shift);
    auto each_key = [&](const auto& visit) {
      parallel_tasks(context, parts, [&](int64_t part, int) {
        const Range range = piece(a.count, parts, part);
        const T* keys = from;
        const uint64_t mask = digits - 1, low = shift;
        int64_t* place = places[part];
        for (int64_t i = range.begin; i < range.end; ++i) visit(keys[i], place[(keys[i] ^ kSign) >> low & mask]);
      });
    };
    for (int64_t part = 0; part < parts; ++part) clear(places[part], digits);
    each_key([](T, int64_t& count) { ++count; });
    for (int64_t digit = 0, total = 0; digit < digits; ++digit)
      for (int64_t part = 0; part < parts; ++part) {
        int64_t count = std::exchange(places[part][digit], total);
        total += count;
      }
    each_key([to](T key, int64_t& place) { to[place++] = key; });
    std::swap(from, to);
  }
  if (from != a.keys) std::memcpy(a.keys, from, a.count * sizeof(T));
}

}  // namespace dyood::DYOOD_BACKEND
