// Allocating, copying and filling.
#pragma once
#include <memory>

#include "../allocations.h"
#include "devices.h"

static cudaError_t allocate(void** pointer, u64 size, int device) {
    if (const cudaError_t error = spoil_strict_captures()) return error;
    if (size > MEMORY_BYTES) return cudaErrorMemoryAllocation;
    *pointer = reserve(std::max(size, 1ull), device);
    return *pointer ? cudaSuccess : cudaErrorMemoryAllocation;
}

static cudaError_t release(void* pointer) {
    if (const cudaError_t error = spoil_strict_captures()) return error;
    for (const cudaStream_t stream : streams) run_up_to(end_of(stream));
    if (pointer && !allocations.erase((u64)pointer)) return cudaErrorInvalidValue;
    free(pointer);
    return cudaSuccess;
}

static bool overruns(const void* pointer, u64 size) {
    const Allocation* allocation = allocation_at(pointer);
    return allocation && !allocation->holds((u64)pointer, size);
}

static string place_of(const void* pointer) {
    const Allocation* allocation = allocation_at(pointer);
    if (!allocation) return "host";
    return allocation->device == PINNED ? "pinned" : "cuda:" + std::to_string(allocation->device);
}

static cudaError_t copy(void* target, const void* source, u64 size, cudaStream_t stream) {
    if (!size) return cudaSuccess;
    if (overruns(target, size) || overruns(source, size)) return cudaErrorInvalidValue;
    trace("copy " + place_of(source) + " to " + place_of(target) + ", " + std::to_string(size) + " bytes");
    const Work move = [=] { memmove(target, source, size); };
    if (resolve(stream)->graph) return enqueue(stream, move);
    // The host's ordinary memory is read before the call returns, and is written before it returns too.
    if (!allocation_at(source)) {
        const auto staged = std::make_shared<string>((const char*)source, size);
        return enqueue(stream, [=] { memcpy(target, staged->data(), size); });
    }
    const cudaError_t error = enqueue(stream, move);
    return error || allocation_at(target) ? error : finish(stream);
}

extern "C" {

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
    API_CALL;
    *available = *total = MEMORY_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
    API_CALL;
    return allocate(pointer, size, current_device);
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
    API_CALL;
    return allocate(pointer, size, PINNED);
}

cudaError_t cudaFree(void* pointer) {
    API_CALL;
    return release(pointer);
}

cudaError_t cudaFreeHost(void* pointer) {
    API_CALL;
    return release(pointer);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    API_CALL;
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    if (const Allocation* allocation = allocation_at(pointer)) {
        const bool is_pinned = allocation->device == PINNED;
        attributes->device = is_pinned ? 0 : allocation->device;
        attributes->type = is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        attributes->devicePointer = (void*)pointer;
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind, cudaStream_t stream) {
    API_CALL;
    return copy(target, source, size, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t size, cudaStream_t stream) {
    API_CALL;
    return copy(target, source, size, stream);
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind) {
    API_CALL;
    const cudaError_t error = copy(target, source, size, nullptr);
    return error ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* pointer, int byte, size_t size, cudaStream_t stream) {
    API_CALL;
    if (size && (!allocation_at(pointer) || overruns(pointer, size))) return cudaErrorInvalidValue;
    trace("memset " + std::to_string(size) + " bytes");
    return enqueue(stream, [=] { memset(pointer, byte, size); });
}

cudaError_t cudaMemset(void* pointer, int byte, size_t size) { return cudaMemsetAsync(pointer, byte, size, nullptr); }

}  // extern "C"
