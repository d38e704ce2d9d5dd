// What every backend exports: a table of named kernels over plain structs of pointers and sizes.
#pragma once

#include <cstdint>
#include <cstring>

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

// Python passes one 64-bit word for each field of the kernel's argument struct, in order.
struct Kernel {
  using Entry = void (*)(const int64_t* fields, const Context&);
  const char* name;
  int field_count;
  Entry float32, float64;
};

}  // namespace dyood

// Each backend compiles the headers into a namespace of its own, so that the linker cannot swap an inline function
// for a copy built with another instruction set.
#ifdef DYOOD_BACKEND
namespace dyood::DYOOD_BACKEND {

template <class Args, void (*Run)(const Args&, const Context&)>
void unpack_and_run(const int64_t* fields, const Context& context) {
  Args args;
  std::memcpy(static_cast<void*>(&args), fields, sizeof args);
  Run(args, context);
}

}  // namespace dyood::DYOOD_BACKEND

#define DYOOD_KERNEL(name, Args)                                                            \
  Kernel {                                                                                  \
    #name, sizeof(Args<float>) / sizeof(int64_t), unpack_and_run<Args<float>, name<float>>, \
        unpack_and_run<Args<double>, name<double>>                                          \
  }
#endif
