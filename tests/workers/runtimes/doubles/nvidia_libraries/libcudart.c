/* The few calls of CUDA's libraries that must do something. Device memory is the host's. */

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#define MEMORY (1UL << 34)

cudaError_t cudaGetDeviceCount(int *count) { *count = 1; return 0; }
cudaError_t cudaGetDevice(int *device) { *device = 0; return 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaDriverGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = MEMORY; return 0; }
const char *cudaGetErrorString(cudaError_t error) { return "a stand-in's error"; }
const char *cudaGetErrorName(cudaError_t error) { return "a stand-in's error"; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *card, int device) {
    *card = (struct cudaDeviceProp){
        .name = "Stand-in", .major = 9, .minor = 0, .totalGlobalMem = MEMORY,
        .multiProcessorCount = 8, .warpSize = 32, .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048, .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {0x7fffffff, 65535, 65535}, .sharedMemPerBlock = 48 << 10,
        .sharedMemPerBlockOptin = 227 << 10, .sharedMemPerMultiprocessor = 228 << 10,
    };
    return 0;
}

cudaError_t cudaMalloc(void **address, size_t size) { return posix_memalign(address, 256, size); }
cudaError_t cudaMallocHost(void **address, size_t size) { return cudaMalloc(address, size); }
cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) { return cudaMalloc(address, size); }
cudaError_t cudaFree(void *address) { free(address); return 0; }
cudaError_t cudaFreeHost(void *address) { return cudaFree(address); }

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    memmove(to, from, size);
    return 0;
}

cudaError_t cudaMemcpyAsync(
    void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream
) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    *stream = malloc(1);
    return 0;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = malloc(1);
    return 0;
}

/* For tests to read. A stream is busy from a launch on it until it is waited for. */
int kernel_launches, graph_launches, device_waits, is_busy;
static cudaStream_t busy;

static cudaError_t launch(int *count, cudaStream_t stream) {
    ++*count, is_busy = 1, busy = stream;
    return 0;
}

cudaError_t __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    return launch(&kernel_launches, stream);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return launch(&graph_launches, stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { is_busy &= stream != busy; return 0; }
cudaError_t cudaDeviceSynchronize(void) { device_waits++, is_busy = 0; return 0; }
