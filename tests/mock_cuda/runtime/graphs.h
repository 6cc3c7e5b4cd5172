// Capturing a stream into a graph, and replaying it. An executable graph is the graph itself.
#pragma once
#include "queues.h"

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    API_CALL;
    std::swap(*mode, capture_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    API_CALL;
    if (!stream || stream == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
    resolve(stream)->graph = new CUgraph_st{mode == cudaStreamCaptureModeRelaxed};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* result) {
    API_CALL;
    *result = nullptr;
    const cudaGraph_t graph = resolve(stream)->graph;
    if (!graph) return cudaErrorIllegalState;
    for (const cudaStream_t joined : streams)
        if (joined->graph == graph) joined->graph = nullptr;
    if (graph->is_spoiled) return cudaErrorStreamCaptureInvalidated;
    *result = graph;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    API_CALL;
    *status = cudaStreamCaptureStatusNone;
    if (const cudaGraph_t graph = resolve(stream)->graph)
        *status = graph->is_spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, u64* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t* dependencies) {
    API_CALL;
    if (id) *id = (u64)resolve(stream)->graph;
    if (graph) *graph = resolve(stream)->graph;
    if (dependencies) *dependencies = 0;
    return cudaStreamIsCapturing(stream, status);
}

// It can only count them.
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
    API_CALL;
    if (nodes) return cudaErrorNotSupported;
    *count = graph->work.size();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, u64) {
    API_CALL;
    *executable = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, u64 flags) {
    return cudaGraphInstantiate(executable, graph, flags);
}

// The two handles share one object, which is never freed.
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    API_CALL;
    trace("graph");
    for (const Work& work : ((cudaGraph_t)executable)->work) enqueue(stream, work);
    return cudaSuccess;
}

}  // extern "C"
