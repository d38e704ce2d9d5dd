// The few functions of torch's stable C interface that the binding calls, looked up in the torch that is running.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "common/kernel.h"

namespace dyood {

class Torch {
  void* library_;

  template <class Function> Function find(const std::string& name) const {
    if (void* address = dlsym(library_, name.c_str())) return reinterpret_cast<Function>(address);
    throw std::runtime_error("dyood needs torch 2.10 or later, but this torch lacks " + name);
  }

  // A handle points to a tensor, which is the address that Python shows as _cdata.
  template <class Answer> struct Question {
    int32_t (*ask)(void** handle, Answer*);
    Question(const Torch& torch, const char* name)
        : ask(torch.find<decltype(ask)>(std::string("aoti_torch_") + name)) {}
    Answer operator()(void* tensor) const {
      Answer answer{};
      if (ask(&tensor, &answer)) throw std::runtime_error("a kernel was given a tensor that holds no data");
      return answer;
    }
  };

 public:
  explicit Torch(const std::string& path) : library_(dlopen(path.c_str(), RTLD_LAZY)) {}

  int32_t dtype_code(const std::string& name) const { return find<int32_t (*)()>("aoti_torch_dtype_" + name)(); }

  const ParallelFor parallel_for = find<ParallelFor>("torch_parallel_for");
  const Question<int32_t> dtype{*this, "get_dtype"}, device{*this, "get_device_index"};
  const Question<bool> is_contiguous{*this, "is_contiguous"};
  const Question<int64_t> numel{*this, "get_numel"};
  const Question<void*> data{*this, "get_data_ptr"};
};

}  // namespace dyood
