// The order of work. Streams are as late as CUDA allows: work runs only when something waits for it.
#pragma once
#include <deque>
#include <functional>
#include <utility>

#include "calls.h"

using Work = std::function<void()>;

// CUDA's handles are pointers to these three.
struct CUgraph_st {
    bool is_relaxed = false, is_spoiled = false;
    // In the order of capture, which is one of the orders that CUDA allows.
    vector<Work> work;
};

struct CUstream_st {
    int device;
    // Whether it keeps order with its device's default stream.
    bool is_blocking;
    std::deque<Work> queue;
    // How much work it has been given, and has done.
    u64 given = 0, done = 0;
    // The graph that is capturing it.
    cudaGraph_t graph = nullptr;
};

// A place in a stream.
struct CUevent_st {
    cudaStream_t stream = nullptr;
    u64 place = 0;
    cudaGraph_t graph = nullptr;
};

// Each device's default stream comes first.
static vector<cudaStream_t> streams = [] {
    vector<cudaStream_t> defaults;
    for (int device = 0; device < DEVICES; ++device) defaults.push_back(new CUstream_st{device, true});
    return defaults;
}();

static thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
// Work that fails sets this, and the next wait reports it.
static cudaError_t pending_fault;

static cudaError_t take_fault() { return std::exchange(pending_fault, cudaSuccess); }

// Null, cudaStreamLegacy and cudaStreamPerThread all stand for the current device's default stream.
static cudaStream_t resolve(cudaStream_t stream) { return (u64)stream <= 2 ? streams[current_device] : stream; }

static CUevent_st end_of(cudaStream_t stream) { return {stream, stream->given, stream->graph}; }

static void run_up_to(CUevent_st event) {
    const cudaStream_t stream = event.stream;
    while (stream && stream->done < event.place) {
        const Work work = std::move(stream->queue.front());
        stream->queue.pop_front();
        ++stream->done;
        work();
    }
}

static cudaError_t spoil(cudaGraph_t graph, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
    graph->is_spoiled = true;
    return error;
}

// For the calls that a capture forbids unless it, or this thread, is relaxed.
static cudaError_t spoil_strict_captures() {
    if (capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
    for (const cudaStream_t stream : streams)
        if (stream->graph && !stream->graph->is_relaxed) return spoil(stream->graph);
    return cudaSuccess;
}

static cudaError_t enqueue(cudaStream_t handle, Work work) {
    const cudaStream_t stream = resolve(handle), default_stream = streams[stream->device];
    if (stream->graph) {
        stream->graph->work.push_back(work);
        return cudaSuccess;
    }
    // The default stream waits for its device's blocking streams, and they for it.
    vector<CUevent_st> earlier;
    if (stream == default_stream) {
        for (const cudaStream_t other : streams) {
            if (other == stream || !other->is_blocking || other->device != stream->device) continue;
            if (other->graph) return spoil(other->graph, cudaErrorStreamCaptureImplicit);
            if (other->done < other->given) earlier.push_back(end_of(other));
        }
    } else if (stream->is_blocking) {
        earlier.push_back(end_of(default_stream));
    }
    stream->queue.push_back([=] {
        for (const CUevent_st& event : earlier) run_up_to(event);
        work();
    });
    ++stream->given;
    return cudaSuccess;
}

static cudaError_t finish(cudaStream_t handle) {
    const cudaStream_t stream = resolve(handle);
    if (stream->graph) return spoil(stream->graph);
    // Even with no work of its own, it waits for the streams that it keeps order with.
    if (const cudaError_t error = enqueue(stream, [] {})) return error;
    run_up_to(end_of(stream));
    return take_fault();
}
