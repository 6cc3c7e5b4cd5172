// The calls on streams and events.
#pragma once
#include "queues.h"

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    API_CALL;
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    API_CALL;
    *stream = new CUstream_st{current_device, flags != cudaStreamNonBlocking};
    streams.push_back(*stream);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
    API_CALL;
    *flags = resolve(stream)->is_blocking ? cudaStreamDefault : cudaStreamNonBlocking;
    return cudaSuccess;
}

// Its work is still to run, so it stays.
cudaError_t cudaStreamDestroy(cudaStream_t) {
    API_CALL;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    API_CALL;
    trace("wait for a stream");
    return finish(stream);
}

// A caller that polls would otherwise never see the end.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    API_CALL;
    return finish(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    API_CALL;
    const bool joins_a_capture = event->graph && event->stream->graph == event->graph;
    if (!joins_a_capture) return enqueue(stream, [recorded = *event] { run_up_to(recorded); });
    resolve(stream)->graph = event->graph;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    API_CALL;
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    API_CALL;
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    API_CALL;
    enqueue(stream, [] {});
    *event = end_of(resolve(stream));
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    API_CALL;
    return event->stream && event->stream->done < event->place ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    API_CALL;
    trace("wait for an event");
    run_up_to(*event);
    return take_fault();
}

}  // extern "C"
