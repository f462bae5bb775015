#include <cstdint>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/memory_nodes.h"

namespace packrun::kernels {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kPiecesPerThread = 4;
constexpr size_t kMostBytes = size_t{1} << 30;

/// Without a source, every byte gets `value`.
struct Move {
  void* target = nullptr;
  const void* source = nullptr;
  size_t bytes = 0;
  uint32_t value = 0;
};

template <typename Piece>
__global__ void move_kernel(Move move) {
  Piece filling;
  memset(&filling, move.value, sizeof(filling));
  const auto* __restrict__ source = static_cast<const Piece*>(move.source);
  auto* __restrict__ target = static_cast<Piece*>(move.target);
#pragma unroll 4
  for (unsigned at = blockIdx.x * kThreads + threadIdx.x; at < move.bytes / sizeof(Piece);
       at += gridDim.x * kThreads) {
    target[at] = source != nullptr ? source[at] : filling;
  }
}

bool is_on_this_device(const void* pointer) {
  cudaPointerAttributes attributes{};
  int device = 0;
  cudaGetDevice(&device);
  cudaPointerGetAttributes(&attributes, pointer);
  check_launch();
  return attributes.type == cudaMemoryTypeDevice && attributes.device == device;
}

/// Of no bytes, if it is none.
Move move_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  cudaGraphNodeGetType(node, &type);
  if (type == cudaGraphNodeTypeMemset) {
    cudaMemsetParams fill{};
    cudaGraphMemsetNodeGetParams(node, &fill);
    if (fill.height == 1 && (fill.elementSize == 1 || fill.value == 0) &&
        is_on_this_device(fill.dst)) {
      return {.target = fill.dst, .bytes = fill.width * fill.elementSize, .value = fill.value};
    }
  } else if (type == cudaGraphNodeTypeMemcpy) {
    cudaMemcpy3DParms copy{};
    cudaGraphMemcpyNodeGetParams(node, &copy);
    const auto is_start = [](const cudaPos& place) { return place.x + place.y + place.z == 0; };
    if (copy.srcArray == nullptr && copy.dstArray == nullptr && is_start(copy.srcPos) &&
        is_start(copy.dstPos) && copy.extent.height == 1 && copy.extent.depth == 1 &&
        is_on_this_device(copy.srcPtr.ptr) && is_on_this_device(copy.dstPtr.ptr)) {
      return {.target = copy.dstPtr.ptr, .source = copy.srcPtr.ptr, .bytes = copy.extent.width};
    }
  }
  return {};
}

template <typename Piece>
cudaGraphNode_t add_move(cudaGraph_t graph, Move move) {
  void* arguments[] = {&move};
  const size_t blocks = (move.bytes / sizeof(Piece) - 1) / (kThreads * kPiecesPerThread) + 1;
  const cudaKernelNodeParams kernel{.func = reinterpret_cast<void*>(move_kernel<Piece>),
                                    .gridDim = dim3(blocks),
                                    .blockDim = dim3(kThreads),
                                    .kernelParams = arguments};
  cudaGraphNode_t node = nullptr;
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel);
  check_launch();
  return node;
}

}  // namespace

cudaGraphNode_t add_as_kernel(cudaGraph_t graph, cudaGraphNode_t node) {
  const Move move = move_of(node);
  check_launch();
  if (move.bytes == 0 || move.bytes > kMostBytes) {
    return nullptr;
  }
  const uintptr_t bits = reinterpret_cast<uintptr_t>(move.target) |
                         reinterpret_cast<uintptr_t>(move.source) | move.bytes;
  return bits % sizeof(uint4) == 0      ? add_move<uint4>(graph, move)
         : bits % sizeof(uint32_t) == 0 ? add_move<uint32_t>(graph, move)
                                        : add_move<uint8_t>(graph, move);
}

}  // namespace packrun::kernels
