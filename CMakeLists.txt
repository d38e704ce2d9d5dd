cmake_minimum_required(VERSION 3.24)
project(dyood LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include_directories(csrc)
pybind11_add_module(_native csrc/bindings.cpp)
target_compile_definitions(_native PRIVATE DYOOD_CUDA_NOTE="${DYOOD_CUDA_NOTE}")

function(add_backend name sources)
  add_library(${name} OBJECT ${sources})
  target_compile_definitions(${name} PRIVATE DYOOD_BACKEND=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

set(HOST_FLAGS -Wall -Wno-psabi -fno-math-errno -fno-trapping-math -ffp-contract=fast)
add_backend(baseline csrc/backend.cpp ${HOST_FLAGS})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_backend(avx2 csrc/backend.cpp ${HOST_FLAGS} -mavx2 -mfma)
  add_backend(avx512 csrc/backend.cpp ${HOST_FLAGS} -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
  target_compile_definitions(_native PRIVATE DYOOD_X86)
endif()

if(DYOOD_EMULATOR)
  # A file has one language in a folder, and backend.cu's is CUDA.
  add_backend(emulated_gpu "csrc/emulator/backend.cpp;csrc/emulator/blocks.cpp" -Wall -Wno-unknown-pragmas
              -Wno-sign-compare -DDYOOD_GPU -O1 -fno-strict-aliasing -ffp-contract=off)
  target_compile_definitions(_native PRIVATE DYOOD_EMULATOR)
endif()

if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  add_backend(cuda csrc/backend.cu -DDYOOD_GPU --threads=0)
  target_compile_definitions(_native PRIVATE DYOOD_CUDA)
endif()
