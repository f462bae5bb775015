// Merges the CUDA graphs of several jobs into one.
//
// A kernel whose name starts with `stackable_` serves as many jobs as its grid is deep, each with
// its own pointers. python/packrun/_worker/kernels/stacking.py has the kernel's side of that.
#pragma once

#include <ATen/cuda/CUDAGraph.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "runner/worker/device/device.h"

namespace packrun::worker {

/// A graph that keeps its nodes.
class KeptGraph : public at::cuda::CUDAGraph {
 public:
  KeptGraph() : CUDAGraph(/*keep_graph=*/true) {}

  /// Moves its random generators on as replay() does, but launches `other`.
  void replay_as(cudaGraphExec_t other);
};

/// For StackableGraph::kind: 0 unless most of its nodes are small, stackable kernels.
uint64_t stack_kind(KeptGraph& graph);

/// The graphs are of one kind. The result is for the current stream.
Graph stack_graphs(std::vector<std::shared_ptr<KeptGraph>> graphs);

}  // namespace packrun::worker
