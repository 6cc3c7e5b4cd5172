// Loading and launching kernels. A module's handle points to a Module, and a function's to a Kernel.
#pragma once
#include "../ptx/interpreter.h"
#include "../ptx/parser.h"
#include "devices.h"

static vector<Module*> modules;
static u64 launches;

static bool fits(const Launch& launch) {
    const Kernel& kernel = *launch.kernel;
    const bool grid_fits = launch.grid[0] > 0 && launch.grid[0] <= INT_MAX;
    const bool block_fits = launch.block[0] > 0 && launch.block.count() <= (u64)kernel.most_threads;
    const bool shared_fits = kernel.dynamic_shared_start() + launch.dynamic_shared_bytes <= SHARED_BYTES;
    const bool parameters_fit = kernel.parameter_bytes <= (DRIVER_VERSION >= 12010 ? 32764 : 4096);
    return grid_fits && block_fits && shared_fits && parameters_fit;
}

static void run_and_report(const Launch& launch) {
    const string& name = launch.kernel->name;
    try {
        const u64 before = warp_instructions, busiest = run(launch);
        trace("ran " + name + " " + std::to_string(warp_instructions - before) + " " + std::to_string(busiest));
    } catch (const std::exception& error) {
        fesetround(FE_TONEAREST);
        fprintf(stderr, "MOCK fault in %s: %s\n", name.c_str(), error.what());
        pending_fault = cudaErrorIllegalAddress;
    }
}

extern "C" {

// Linking only gathers the PTX.
cudaError_t cuLinkCreate_v2(unsigned, void*, void*, string** text) {
    API_CALL;
    *text = new string;
    return cudaSuccess;
}

cudaError_t cuLinkAddData_v2(string* text, int, const char* data, size_t size) {
    API_CALL;
    text->append(data, size);
    return cudaSuccess;
}

cudaError_t cuLinkComplete(string* text, const char** image, size_t* size) {
    API_CALL;
    *image = text->c_str();
    *size = text->size() + 1;
    return cudaSuccess;
}

cudaError_t cuLinkDestroy(string* text) {
    API_CALL;
    delete text;
    return cudaSuccess;
}

cudaError_t cuModuleLoadData(Module** module, const char* image) {
    API_CALL;
    if (!strstr(image, ".version")) return cudaErrorInvalidKernelImage;
    try {
        *module = new Module(parse(image, current_device));
    } catch (const std::exception& error) {
        fprintf(stderr, "MOCK parse: %s\n", error.what());
        return cudaErrorInvalidPtx;
    }
    modules.push_back(*module);
    return cudaSuccess;
}

// Queued work and the summary may still need it.
cudaError_t cuModuleUnload(Module*) { return cudaSuccess; }

cudaError_t cuModuleGetFunction(Kernel** kernel, Module* module, const char* name) {
    API_CALL;
    if (!module->kernels.count(name)) return cudaErrorSymbolNotFound;
    *kernel = &module->kernels[name];
    return cudaSuccess;
}

cudaError_t cuFuncGetAttribute(int* value, int attribute, Kernel* kernel) {
    API_CALL;
    constexpr int MAX_THREADS_PER_BLOCK = 0, SHARED_SIZE_BYTES = 1;
    *value = 0;
    if (attribute == MAX_THREADS_PER_BLOCK) *value = kernel->most_threads;
    if (attribute == SHARED_SIZE_BYTES) *value = kernel->shared_bytes;
    return cudaSuccess;
}

cudaError_t cuLaunchKernel(Kernel* kernel, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x, u32 block_y, u32 block_z,
                           u32 dynamic_shared_bytes, cudaStream_t stream, void** arguments, void**) {
    API_CALL;
    if (setting("MOCK_SKIP_KERNELS", 0)) return cudaSuccess;
    if (kernel->device != current_device || resolve(stream)->device != current_device)
        return cudaErrorInvalidResourceHandle;
    Launch launch{kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_shared_bytes};
    if (!fits(launch)) return cudaErrorInvalidValue;
    launch.parameters.resize(kernel->parameter_bytes);
    for (const auto [offset, size] : kernel->parameters) memcpy(&launch.parameters[offset], *arguments++, size);
    ++launches;
    trace("kernel " + kernel->name);
    return enqueue(stream, [launch] { run_and_report(launch); });
}

// Kernels that nvcc compiled, as PyTorch's are, can be registered but cannot run.
void** __cudaRegisterFatBinary(void*) {
    static void* handle;
    return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}

cudaError_t __cudaPushCallConfiguration() {
    API_CALL;
    last_error = cudaErrorNoKernelImageForDevice;
    return last_error;
}

// With this, startup/mock_torch.py queues Python in their place. `fails(number)` does the work.
cudaError_t mockLaunch(cudaStream_t stream, const char* name, int (*fails)(u64), u64 number) {
    API_CALL;
    trace(string("operator ") + name);
    return enqueue(stream, [=] {
        if (fails(number)) pending_fault = cudaErrorLaunchFailure;
    });
}

}  // extern "C"
