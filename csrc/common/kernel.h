// What every backend exports: named kernels over plain structs, with the name and type of each field.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dyood {

// The signature of torch_parallel_for in torch's stable C interface.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                                void* closure);

struct Context {
  ParallelFor parallel_for;
  int threads;
  int device;
  void* stream;
};

// A field holds a whole number if it has no dtype, and else a tensor's address, which an Array follows by its length.
struct Field {
  const char* name;  // runs up to a comma
  const char* dtype;
  bool written;
  size_t offset, words_per_item;
};

struct Kernel {
  static constexpr int kMostFields = 40;
  const char *name, *dtype;
  void (*run)(const void* args, const Context&);
  int field_count;
  Field fields[kMostFields];
};

using Export = void (*)(const Kernel&);

}  // namespace dyood
