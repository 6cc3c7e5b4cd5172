// What every call of CUDA's API has in common. The driver's calls return the runtime's codes, which are the same.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdio>
#include <mutex>
#include <set>

#include "../common.h"

static const int DEVICES = setting("MOCK_DEVICES", 2);
static thread_local int current_device;
static thread_local cudaError_t last_error;

// The variable is read each time, so that a script can set it around one call. cost.py reads these lines.
static void trace(const string& event) {
    if (setting("MOCK_TRACE", 0)) fprintf(stderr, "MOCK cuda:%d %s\n", current_device, event.c_str());
}

extern "C" int PyGILState_Check();
extern "C" void* PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void*);

// One call runs at a time. Its work may need Python's lock, so a thread that waits here gives that up.
struct Turn {
    static inline std::recursive_mutex lock;

    Turn() {
        if (lock.try_lock()) return;
        void* python = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
        lock.lock();
        if (python) PyEval_RestoreThread(python);
    }
    ~Turn() { lock.unlock(); }
};

static std::set<string> calls_made;

// The first line of each call that touches the mock's state.
#define API_CALL \
    const Turn turn; \
    [[maybe_unused]] static const bool noted = calls_made.insert(__func__).second
