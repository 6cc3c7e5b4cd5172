// What a compiled kernel and the scheduler share.
#pragma once

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Every thread of the block must wait on the same line. Returns whether any gave a true predicate.
bool block_barrier(int line, bool predicate);
// Every lane of the warp must exchange on the same line. Returns the 32 lanes' values.
const unsigned long long* warp_exchange(int line, unsigned mask, unsigned long long value);

struct Launch {
    unsigned blocks, threads, dynamic_shared_bytes, reverse;
};

// Runs body(arguments) as every thread. Returns a description of the first fault, or null.
const char* run(const Launch& launch, void (*body)(void**), void** arguments, char* shared_begin, char* shared_end);

}  // namespace emulator

void* dynamic_shared();
