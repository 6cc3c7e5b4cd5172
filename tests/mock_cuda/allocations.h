// Device memory is the host's. Each allocation is noted with its device, so that accesses can be checked.
#pragma once
#include <cstring>

#include "common.h"

// In place of a device, for page-locked host memory.
static constexpr int PINNED = -1;
// The byte in memory that nothing has written yet.
static constexpr int POISON = 0xA5;

struct Range {
    u64 start = 0, size = 0;

    // An address below `start` wraps around, and so is outside too.
    bool holds(u64 address, u64 bytes) const { return address - start <= size && bytes <= size - (address - start); }
};

struct Allocation : Range {
    int device;
};

// By start.
static std::map<u64, Allocation> allocations;

// Null for the host's ordinary memory.
static const Allocation* allocation_at(const void* pointer) {
    const auto after = allocations.upper_bound((u64)pointer);
    if (after == allocations.begin()) return nullptr;
    const Allocation& before = std::prev(after)->second;
    return before.holds((u64)pointer, 1) ? &before : nullptr;
}

static char* reserve(u64 size, int device) {
    constexpr u64 ALIGNMENT = 512;
    // The gap after it keeps an overrun from landing in the next allocation.
    char* memory = (char*)aligned_alloc(ALIGNMENT, round_up(size, ALIGNMENT) + ALIGNMENT);
    if (memory) {
        memset(memory, POISON, size);
        allocations[(u64)memory] = {{(u64)memory, size}, device};
    }
    return memory;
}
