// The Python module. It links against nothing of torch's, so one build serves every version of it.
#include <pybind11/pybind11.h>

#include <cstring>
#include <string>
#include <vector>

#include "common/huge_pages.h"
#include "common/kernel.h"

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

ParallelFor parallel_for;

py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// An attribute's name, made once: a launch asks each tensor several things.
struct Name {
  PyObject* text;
  explicit Name(const char* name) : text(PyUnicode_InternFromString(name)) {}
  py::object of(py::handle tensor) const { return owned(PyObject_GetAttr(tensor.ptr(), text)); }
  py::object call(py::handle tensor) const { return owned(PyObject_CallMethodNoArgs(tensor.ptr(), text)); }
};

int64_t whole(py::handle number) {
  int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

// A kernel with its fields' names and dtypes as Python objects.
class BoundKernel {
 public:
  explicit BoundKernel(const Kernel& kernel) : kernel_(kernel) {
    for (int i = 0; i < kernel.field_count; ++i) {
      const Field& field = kernel.fields[i];
      names_.push_back(owned(Name(std::string(field.name, std::strcspn(field.name, ",")).c_str()).text));
      dtypes_.push_back(field.dtype ? py::object(py::module_::import("torch").attr(field.dtype)) : py::none());
    }
  }

  py::dict fields() const {
    py::dict types;
    for (size_t i = 0; i < names_.size(); ++i) types[names_[i]] = dtypes_[i];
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
    kernel_.run(args, {parallel_for, threads, device, reinterpret_cast<void*>(stream)});
  }

 private:
  // An input that is strided, or not aligned for vector loads, is copied.
  void place(size_t i, py::handle tensor, int device, int64_t* words, std::vector<py::object>& copies) const {
    static const Name dtype("dtype"), get_device("get_device"), is_contiguous("is_contiguous"), data_ptr("data_ptr"),
        nbytes("nbytes"), contiguous("contiguous"), clone("clone");
    const Field& field = kernel_.fields[i];
    if (PyLong_Check(tensor.ptr()) || !dtype.of(tensor).is(dtypes_[i]))
      refuse(names_[i], std::string("must be a tensor of ") + field.dtype);
    if (whole(get_device.call(tensor)) != device) refuse(names_[i], "is on another device");
    auto copy = [&](const Name& how) {
      if (field.written) refuse(names_[i], "must be contiguous and aligned");
      tensor = copies.emplace_back(how.call(tensor));
    };
    if (is_contiguous.call(tensor).ptr() != Py_True) copy(contiguous);
    if ((*words = whole(data_ptr.call(tensor))) % 16) copy(clone), *words = whole(data_ptr.call(tensor));
    if (!*words && whole(nbytes.of(tensor))) refuse(names_[i], "holds no data");
    if (field.array_item_bytes) words[1] = whole(nbytes.of(tensor)) / field.array_item_bytes;
  }

  [[noreturn]] void refuse(py::handle name, const std::string& fault) const {
    throw py::type_error(std::string(kernel_.name) + ": " + std::string(py::str(name)) + " " + fault);
  }

  Kernel kernel_;
  std::vector<py::object> names_, dtypes_;
};

py::dict kernels_of(void (*export_kernels)(Export)) {
  static py::handle filling;
  py::dict kernels;
  filling = kernels;
  export_kernels([](const Kernel& kernel) {
    filling[py::make_tuple(kernel.name, py::module_::import("torch").attr(kernel.dtype))] = BoundKernel(kernel);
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
  module.def("use_thread_pool", [](uintptr_t address) { parallel_for = reinterpret_cast<ParallelFor>(address); });
  module.def("prefer_huge_pages", &prefer_huge_pages);
}
