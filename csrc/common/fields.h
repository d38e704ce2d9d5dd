// How an argument struct names its fields, so that Python fills them by name and the binding checks their types.
//
// Each backend compiles the headers into a namespace of its own, so that the linker cannot swap an inline function
// for a copy built with another instruction set.
#pragma once

#include <cstring>
#include <type_traits>

#include "common/kernel.h"

#ifdef __CUDACC__
#define DYOOD_INLINE __host__ __device__ __forceinline__
#else
#define DYOOD_INLINE inline __attribute__((always_inline))
#endif

namespace dyood::DYOOD_BACKEND {

// A record, such as a pair of positions, names the type of its members as Word.
template <class T, class = void> struct WordOf {
  using type = T;
};
template <class T> struct WordOf<T, std::void_t<typename T::Word>> {
  using type = typename T::Word;
};
template <class T> using Word = typename WordOf<std::remove_const_t<T>>::type;

// torch's name for a type.
template <class T> constexpr const char* kDtype = T::has_no_dtype;
template <> inline constexpr const char* kDtype<float> = "float32";
template <> inline constexpr const char* kDtype<double> = "float64";
template <> inline constexpr const char* kDtype<int32_t> = "int32";
template <> inline constexpr const char* kDtype<int64_t> = "int64";

// A tensor that brings its own length.
template <class Item> struct Array {
  const Item* data;
  int64_t size;
  DYOOD_INLINE const Item& operator[](int64_t i) const { return data[i]; }
};

// A struct's describe(Fields&) lists the fields that Python must give. The others are zero.
struct Fields {
  Kernel& kernel;
  const void* args;
  bool backward;

  template <class... Members> void add(const char* names, const Members&... members) {
    auto next = [&](Field field, const void* member) {
      field.name = names, field.offset = static_cast<const char*>(member) - static_cast<const char*>(args);
      kernel.fields[kernel.field_count++] = field;
      names += std::strcspn(names, ","), names += std::strspn(names, ", ");
    };
    (next(type_of(members), &members), ...);
  }

  template <class T> static Field type_of(T* const&) { return {"", kDtype<Word<T>>, !std::is_const_v<T>}; }
  template <class T> static Field type_of(const Array<T>&) {
    return {"", kDtype<Word<T>>, false, 0, sizeof(T) / sizeof(Word<T>)};
  }
  static Field type_of(const int64_t&) { return {}; }
  static Field type_of(int64_t&&) = delete;  // a narrower number, converted
};

template <class T, class Args, void (*Run)(const Args&, const Context&)> Kernel kernel(const char* name) {
  static_assert(std::is_trivially_copyable_v<Args> && sizeof(Args) <= Kernel::kMostFields * sizeof(int64_t));
  Kernel described{name, kDtype<T>, [](const void* filled, const Context& context) {
                     Args args;
                     std::memcpy(static_cast<void*>(&args), filled, sizeof args);
                     Run(args, context);
                   }};
  Args args{};
  Fields fields{described, &args, std::strstr(name, "backward") != nullptr};
  args.describe(fields);
  return described;
}

template <class Args> Args arguments_of(void (*)(const Args&, const Context&));

}  // namespace dyood::DYOOD_BACKEND

#define DYOOD_FIELDS(...) fields.add(#__VA_ARGS__, __VA_ARGS__)
#define DYOOD_KERNEL(name, T) kernel<T, decltype(arguments_of(name<T>)), name<T>>(#name)
