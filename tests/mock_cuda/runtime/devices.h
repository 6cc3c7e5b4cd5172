// Errors, versions, and what the devices say of themselves.
#pragma once
#include <dlfcn.h>

#include <cstring>

#include "queues.h"

static const int ARCHITECTURE = setting("MOCK_ARCH", 90), MULTIPROCESSORS = setting("MOCK_SMS", 4);
static const int DRIVER_VERSION = setting("MOCK_DRIVER", 13000);
static constexpr u64 MEMORY_BYTES = 1ull << 31;
static constexpr int SHARED_BYTES = 48 << 10;

// Any other is 0.
static const std::map<int, int> ATTRIBUTES = {
    {cudaDevAttrComputeCapabilityMajor, ARCHITECTURE / 10},
    {cudaDevAttrComputeCapabilityMinor, ARCHITECTURE % 10},
    {cudaDevAttrMultiProcessorCount, MULTIPROCESSORS},
    {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
    {cudaDevAttrMaxThreadsPerBlock, 1024},
    {cudaDevAttrWarpSize, 32},
    {cudaDevAttrMaxBlockDimX, 1024},
    {cudaDevAttrMaxBlockDimY, 1024},
    {cudaDevAttrMaxBlockDimZ, 64},
    {cudaDevAttrMaxGridDimX, 2147483647},
    {cudaDevAttrMaxGridDimY, 65535},
    {cudaDevAttrMaxGridDimZ, 65535},
    {cudaDevAttrMaxSharedMemoryPerBlock, SHARED_BYTES},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, SHARED_BYTES},
    {cudaDevAttrUnifiedAddressing, 1},
};

static cudaError_t lacking_driver_call() {
    fputs("MOCK lacks a driver call\n", stderr);
    return cudaErrorNotSupported;
}

extern "C" {

const char* cudaGetErrorName(cudaError_t error) {
    static char name[40];
    sprintf(name, "mockError%d", error);
    return name;
}

const char* cudaGetErrorString(cudaError_t error) {
    static char text[60];
    sprintf(text, "error %d from the CPU mock", error);
    return text;
}

cudaError_t cuGetErrorName(cudaError_t error, const char** name) {
    API_CALL;
    *name = cudaGetErrorName(error);
    return cudaSuccess;
}

cudaError_t cuGetErrorString(cudaError_t error, const char** text) {
    API_CALL;
    *text = cudaGetErrorString(error);
    return cudaSuccess;
}

cudaError_t cudaGetLastError() {
    API_CALL;
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
    API_CALL;
    return last_error;
}

cudaError_t cuLogsRegisterCallback() {
    API_CALL;
    return cudaErrorNotSupported;
}

cudaError_t cudaDriverGetVersion(int* version) {
    API_CALL;
    *version = DRIVER_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
    API_CALL;
    *version = 13000;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, u64,
                                             cudaDriverEntryPointQueryResult* found) {
    API_CALL;
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function) *function = (void*)lacking_driver_call;
    if (found) *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
    API_CALL;
    *count = DEVICES;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
    API_CALL;
    *device = current_device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    API_CALL;
    if (device < 0 || device >= DEVICES) return cudaErrorInvalidDevice;
    current_device = device;
    return cudaSuccess;
}

// A device has one context, whose handle only has to be other than null.
cudaError_t cuCtxGetCurrent(u64* context) {
    API_CALL;
    *context = current_device + 1;
    return cudaSuccess;
}

cudaError_t cuCtxGetDevice(int* device) { return cudaGetDevice(device); }

cudaError_t cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) {
    API_CALL;
    *flags = 0;
    *is_active = 1;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    API_CALL;
    *value = ATTRIBUTES.count(attribute) ? ATTRIBUTES.at(attribute) : 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
    API_CALL;
    *properties = {};
    strcpy(properties->name, "CPU MOCK, not a GPU");
    properties->major = ATTRIBUTES.at(cudaDevAttrComputeCapabilityMajor);
    properties->minor = ATTRIBUTES.at(cudaDevAttrComputeCapabilityMinor);
    properties->multiProcessorCount = MULTIPROCESSORS;
    properties->totalGlobalMem = MEMORY_BYTES;
    properties->warpSize = ATTRIBUTES.at(cudaDevAttrWarpSize);
    properties->maxThreadsPerBlock = ATTRIBUTES.at(cudaDevAttrMaxThreadsPerBlock);
    properties->maxThreadsPerMultiProcessor = ATTRIBUTES.at(cudaDevAttrMaxThreadsPerMultiProcessor);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
    API_CALL;
    snprintf(text, size, "0000:%02x:00.0", device);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
    API_CALL;
    *can = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    API_CALL;
    trace("wait for the device");
    for (const cudaStream_t stream : streams)
        if (stream->device == current_device && stream->graph) return spoil(stream->graph);
    for (const cudaStream_t stream : streams)
        if (stream->device == current_device) run_up_to(end_of(stream));
    return take_fault();
}

}  // extern "C"
