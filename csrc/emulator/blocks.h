// Plays a CUDA grid on one host thread, so that the tests run the GPU kernels' own code on any machine.
//
// Each thread of a block is a coroutine that runs until it meets a barrier or a shuffle. A warp goes as far as it can
// before the next one starts, and launches alternate between ascending and descending order. So a missing barrier
// gives wrong or unrepeatable results here, as it could on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace dyood::emulator {

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

// The launch's shared memory. It starts each block as NaNs.
void* dynamic_shared();

// Waits for the block, and returns whether any thread voted.
bool meet_block(bool vote);

// Waits for the warp, and returns the 32 lanes' words. A lane that has left, or does not exist, gives a NaN.
const uint32_t* meet_warp(uint32_t word);
int lane();

// A copy lands only when its thread waits for it.
void start_copy(void* to, const void* from, size_t bytes);
void finish_copies();

}  // namespace dyood::emulator
