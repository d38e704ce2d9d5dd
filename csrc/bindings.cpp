// The Python module. It links against nothing of torch's, so one build serves every version of it.
#include <pybind11/pybind11.h>

#include <cstring>
#include <string>
#include <vector>

#include "common/huge_pages.h"
#include "torch_interface.h"

namespace py = pybind11;

namespace dyood {

#define DYOOD_DECLARE(backend) \
  namespace backend {          \
  void export_kernels(Export); \
  }
DYOOD_DECLARE(baseline)
DYOOD_DECLARE(avx2)
DYOOD_DECLARE(avx512)
DYOOD_DECLARE(emulated_gpu)
DYOOD_DECLARE(cuda)

namespace {

py::object from_torch(const char* name) { return py::module_::import("torch").attr(name); }

int64_t whole(py::handle number) {
  int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

// A kernel that takes its fields from a dict.
class BoundKernel {
 public:
  BoundKernel(const Kernel& kernel, const Torch& torch) : kernel_(kernel), torch_(torch) {
    for (int i = 0; i < kernel.field_count; ++i) {
      const Field& field = kernel.fields[i];
      names_.push_back(intern_(py::str(field.name, std::strcspn(field.name, ","))));
      dtypes_.push_back(field.dtype ? torch.dtype_code(field.dtype) : -1);
    }
  }

  py::dict fields() const {
    py::dict types;
    for (size_t i = 0; i < names_.size(); ++i)
      types[names_[i]] = kernel_.fields[i].dtype ? from_torch(kernel_.fields[i].dtype) : py::none();
    return types;
  }

  // `device` is a GPU's number, or -1.
  void run(const py::dict& given, int threads, int device, uintptr_t stream) const {
    int64_t args[Kernel::kMostFields] = {};
    std::vector<py::object> copies;
    for (size_t i = 0; i < names_.size(); ++i) {
      py::handle value = PyDict_GetItem(given.ptr(), names_[i].ptr());
      int64_t* words = args + kernel_.fields[i].offset / sizeof(int64_t);
      if (!value) refuse(names_[i], "is missing");
      if (!kernel_.fields[i].dtype) {
        if (!PyLong_Check(value.ptr())) refuse(names_[i], "must be a whole number");
        *words = whole(value);
      } else if (!value.is_none()) {
        place(i, value, device, words, copies);
      }
    }
    if (given.size() != names_.size())
      for (auto item : given)
        if (!fields().contains(item.first)) refuse(item.first, "is not one of its fields");
    py::gil_scoped_release unlocked;
    kernel_.run(args, {torch_.parallel_for, threads, device, reinterpret_cast<void*>(stream)});
  }

 private:
  // An input that is strided, or not aligned for vector loads, is copied.
  void place(size_t i, py::handle tensor, int device, int64_t* words, std::vector<py::object>& copies) const {
    const Field& field = kernel_.fields[i];
    auto unwrap = [&] { return reinterpret_cast<void*>(whole(py::getattr(tensor, cdata_))); };
    void* inner = PyObject_TypeCheck(tensor.ptr(), (PyTypeObject*)tensor_type_.ptr()) ? unwrap() : nullptr;
    if (!inner || torch_.dtype(inner) != dtypes_[i])
      refuse(names_[i], std::string("must be a tensor of ") + field.dtype);
    if (torch_.device(inner) != device) refuse(names_[i], "is on another device");
    auto copy = [&](const char* how) {
      if (field.written) refuse(names_[i], "must be contiguous and aligned");
      tensor = copies.emplace_back(tensor.attr(how)()), inner = unwrap();
    };
    if (!torch_.is_contiguous(inner)) copy("contiguous");
    if (uintptr_t(torch_.data(inner)) % 16) copy("clone");
    words[0] = int64_t(torch_.data(inner));
    if (!words[0] && torch_.numel(inner)) refuse(names_[i], "holds no data");
    if (field.words_per_item) words[1] = torch_.numel(inner) / field.words_per_item;
  }

  [[noreturn]] void refuse(py::handle name, const std::string& fault) const {
    throw py::type_error(std::string(kernel_.name) + ": " + std::string(py::str(name)) + " " + fault);
  }

  Kernel kernel_;
  Torch torch_;
  py::object tensor_type_ = from_torch("Tensor"), intern_ = py::module_::import("sys").attr("intern");
  py::object cdata_ = intern_("_cdata");
  std::vector<py::object> names_;
  std::vector<int32_t> dtypes_;
};

py::dict kernels_of(void (*export_kernels)(Export)) {
  static const Torch torch(py::str(from_torch("_C").attr("__file__")));
  static py::handle filling;
  py::dict kernels;
  filling = kernels;
  export_kernels([](const Kernel& kernel) {
    filling[py::make_tuple(kernel.name, from_torch(kernel.dtype))] = BoundKernel(kernel, torch);
  });
  return kernels;
}

// The CPU's instruction sets come first, widest first.
py::dict usable_backends() {
  py::dict backends;
#ifdef DYOOD_X86
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw"))
    backends["avx512"] = kernels_of(avx512::export_kernels);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    backends["avx2"] = kernels_of(avx2::export_kernels);
#endif
  backends["baseline"] = kernels_of(baseline::export_kernels);
#ifdef DYOOD_EMULATOR
  backends["emulated_gpu"] = kernels_of(emulated_gpu::export_kernels);
#endif
#ifdef DYOOD_CUDA
  backends["cuda"] = kernels_of(cuda::export_kernels);
#endif
  return backends;
}

}  // namespace
}  // namespace dyood

PYBIND11_MODULE(_native, module) {
  using namespace dyood;
  py::class_<BoundKernel>(module, "Kernel")
      .def("run", &BoundKernel::run)
      .def_property_readonly("fields", &BoundKernel::fields);
  module.attr("backends") = usable_backends();
  module.attr("cuda_note") = DYOOD_CUDA_NOTE;
  module.def("prefer_huge_pages", &prefer_huge_pages);
}
