// In a graph, a node that fills or copies memory costs more than a kernel that does so. It also
// keeps CUDA from launching the graph as one piece.
#pragma once

#include <cuda_runtime.h>

namespace packrun::kernels {

/// Adds a kernel to `graph` that does what `node` does, and is joined to nothing. Null if that is
/// no fill or copy of one short run of the device's memory.
cudaGraphNode_t add_as_kernel(cudaGraph_t graph, cudaGraphNode_t node);

}  // namespace packrun::kernels
