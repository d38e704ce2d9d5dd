// The Python module. It links against nothing of torch's, so one build serves every version of it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "common/huge_pages.h"
#include "common/kernel.h"

namespace dyood {
namespace baseline {
const Kernel* kernels();
}
namespace avx2 {
const Kernel* kernels();
}
namespace avx512 {
const Kernel* kernels();
}
namespace emulated_gpu {
const Kernel* kernels();
}
namespace cuda {
const Kernel* kernels();
}

namespace {

struct Backend {
  std::string name;
  const Kernel* kernels;
};

// The CPU's instruction sets come first, widest first.
std::vector<Backend> usable_backends() {
  std::vector<Backend> backends;
#ifdef DYOOD_X86
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw"))
    backends.push_back({"avx512", avx512::kernels()});
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) backends.push_back({"avx2", avx2::kernels()});
#endif
  backends.push_back({"baseline", baseline::kernels()});
  backends.push_back({"emulated_gpu", emulated_gpu::kernels()});
#ifdef DYOOD_CUDA
  backends.push_back({"cuda", cuda::kernels()});
#endif
  return backends;
}

void run(const Kernel& kernel, bool float64, const std::vector<int64_t>& fields, uintptr_t parallel_for, int threads,
         int device, uintptr_t stream) {
  if (int(fields.size()) != kernel.field_count)
    throw std::logic_error(std::string(kernel.name) + " got the wrong number of fields; rebuild dyood");
  Context context{reinterpret_cast<ParallelFor>(parallel_for), threads, device, reinterpret_cast<void*>(stream)};
  (float64 ? kernel.float64 : kernel.float32)(fields.data(), context);
}

}  // namespace
}  // namespace dyood

PYBIND11_MODULE(_native, module) {
  namespace py = pybind11;
  py::class_<dyood::Kernel>(module, "Kernel").def("__call__", &dyood::run, py::call_guard<py::gil_scoped_release>());
  py::dict backends;
  for (const auto& backend : dyood::usable_backends()) {
    py::dict kernels;
    for (const dyood::Kernel* kernel = backend.kernels; kernel->name; ++kernel) kernels[kernel->name] = *kernel;
    backends[backend.name.c_str()] = kernels;
  }
  module.attr("backends") = backends;
  module.def("prefer_huge_pages", &dyood::prefer_huge_pages);
}
