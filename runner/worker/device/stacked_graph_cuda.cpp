#include "runner/worker/device/stacked_graph_cuda.h"

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/util/ScopeExit.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "runner/worker/kernels/sample_order.h"

namespace packrun::worker {
namespace {

// Larger kernels take longer to run than to launch.
const int64_t kMostThreads = std::getenv("LAB_T") ? std::stol(std::getenv("LAB_T")) : 1 << 15;
constexpr int64_t kAlignment = 16;  // that Triton may assume of a pointer, so a distance keeps it

using Kernel = CUDA_KERNEL_NODE_PARAMS_v2;
using OwnedGraph = std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

/// Null with a driver before CUDA 12.4.
template <typename Function>
Function from_driver(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault, nullptr);
  cudaGetLastError();
  return reinterpret_cast<Function>(function);
}

/// The runtime's own functions do not know the kernels that Triton and cuBLAS have loaded.
struct DriverFunctions {
  PFN_cuGraphGetEdges_v12030 edges = from_driver<decltype(edges)>("cuGraphGetEdges");
  PFN_cuGraphKernelNodeGetParams_v12000 kernel =
      from_driver<decltype(kernel)>("cuGraphKernelNodeGetParams");
  PFN_cuGraphAddKernelNode_v12000 add = from_driver<decltype(add)>("cuGraphAddKernelNode");
  PFN_cuGraphKernelNodeCopyAttributes_v11000 copy_attributes =
      from_driver<decltype(copy_attributes)>("cuGraphKernelNodeCopyAttributes");
  PFN_cuFuncGetName_v12030 name = from_driver<decltype(name)>("cuFuncGetName");
  PFN_cuFuncGetParamInfo_v12040 parameter = from_driver<decltype(parameter)>("cuFuncGetParamInfo");
};

const DriverFunctions& driver() {
  static const DriverFunctions functions;
  return functions;
}

void check(CUresult result) {
  TORCH_CHECK(result == CUDA_SUCCESS, "CUDA's driver gave error ", result, " for a stack");
}

std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph) {
  size_t count = 0;
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

/// Whether each comes after those that it depends on. CUDA lists them so, but does not promise it.
bool are_in_order(const std::vector<cudaGraphNode_t>& nodes, cudaGraph_t graph) {
  size_t count = 0;
  check(driver().edges(graph, nullptr, nullptr, nullptr, &count));
  std::vector<cudaGraphNode_t> from(count);
  std::vector<cudaGraphNode_t> to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count > 0) {
    check(driver().edges(graph, from.data(), to.data(), data.data(), &count));
  }
  std::unordered_map<cudaGraphNode_t, size_t> places;
  for (cudaGraphNode_t node : nodes) {
    places.emplace(node, places.size());
  }
  return std::ranges::equal(from, to, [&](cudaGraphNode_t earlier, cudaGraphNode_t later) {
    return places.at(earlier) < places.at(later);
  });
}

cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  C10_CUDA_CHECK(cudaGraphNodeGetType(node, &type));
  return type;
}

Kernel kernel_of(cudaGraphNode_t node) {
  Kernel kernel{};
  check(driver().kernel(node, &kernel));
  return kernel;
}

/// Equal for launches of one small, stackable kernel in one shape. 0 for any other node.
uint64_t launch_kind(cudaGraphNode_t node) {
  const Kernel kernel = type_of(node) == cudaGraphNodeTypeKernel ? kernel_of(node) : Kernel{};
  const char* name = "";
  if (kernel.func == nullptr || kernel.kernelParams == nullptr || kernel.gridDimZ != 1 ||
      int64_t{kernel.gridDimX} * kernel.gridDimY * kernel.blockDimX > kMostThreads ||
      driver().name(&name, kernel.func) != CUDA_SUCCESS ||
      !std::string_view(name).starts_with("stackable_")) {
    return 0;
  }
  const uint64_t grid = uint64_t{kernel.gridDimX} << 32 | kernel.gridDimY;
  return kernels::mix(reinterpret_cast<uintptr_t>(kernel.func), grid);
}

int64_t pointer_at(const void* argument) {
  int64_t address = 0;
  std::memcpy(&address, argument, sizeof(address));
  return address;
}

bool is_pointer(const void* argument, size_t size) {
  cudaPointerAttributes attributes{};
  return size == sizeof(void*) &&
         cudaPointerGetAttributes(&attributes, *static_cast<void* const*>(argument)) ==
             cudaSuccess &&
         attributes.type != cudaMemoryTypeUnregistered;
}

/// The places of their pointers, if the launches differ in nothing else.
std::optional<std::vector<size_t>> pointers_of(const std::vector<Kernel>& kernels,
                                               size_t& argument_count) {
  std::vector<size_t> pointers;
  size_t offset = 0;
  size_t size = 0;
  for (size_t& at = argument_count;
       driver().parameter(kernels.front().func, at, &offset, &size) == CUDA_SUCCESS; ++at) {
    const void* first = kernels.front().kernelParams[at];
    const bool points = is_pointer(first, size);
    for (const Kernel& kernel : kernels) {
      const void* own = kernel.kernelParams[at];
      if (points ? (pointer_at(own) - pointer_at(first)) % kAlignment != 0
                 : std::memcmp(own, first, size) != 0) {
        return std::nullopt;
      }
    }
    if (points) {
      pointers.push_back(at);
    }
  }
  cudaGetLastError();  // of a number that was tried as a pointer
  return pointers;
}

/// One launch for all the jobs, or else a copy of one job's node.
struct Step {
  cudaGraphNode_t node = nullptr;
  std::vector<Kernel> kernels = {};
  std::vector<size_t> pointers = {};
  size_t argument_count = 0;
};

std::vector<Step> steps_of(const std::vector<std::vector<cudaGraphNode_t>>& jobs) {
  std::vector<Step> steps;
  for (size_t at = 0; at < jobs.front().size(); ++at) {
    if (Step step{jobs.front()[at]}; launch_kind(step.node) != 0) {
      for (const auto& nodes : jobs) {
        step.kernels.push_back(kernel_of(nodes.at(at)));
      }
      if (auto pointers = pointers_of(step.kernels, step.argument_count)) {
        step.pointers = std::move(*pointers);
        steps.push_back(std::move(step));
        continue;
      }
    }
    for (const auto& nodes : jobs) {
      steps.push_back({nodes.at(at)});
    }
  }
  return steps;
}

/// Builds a graph of nodes that each follow the last.
class Chain {
 public:
  Chain() {
    cudaGraph_t graph = nullptr;
    C10_CUDA_CHECK(cudaGraphCreate(&graph, 0));
    graph_.reset(graph);
  }

  void add_kernel(const Kernel& kernel, cudaGraphNode_t with_attributes) {
    cudaGraphNode_t before = last_;
    check(driver().add(&last_, graph_.get(), &before, before != nullptr ? 1 : 0, &kernel));
    check(driver().copy_attributes(last_, with_attributes));
  }

  void add_copy(cudaGraphNode_t node) {
    cudaGraphNode_t before = last_;
    const size_t count = before != nullptr ? 1 : 0;
    if (type_of(node) == cudaGraphNodeTypeKernel) {
      add_kernel(kernel_of(node), node);
    } else if (type_of(node) == cudaGraphNodeTypeMemset) {
      cudaMemsetParams fill{};
      C10_CUDA_CHECK(cudaGraphMemsetNodeGetParams(node, &fill));
      C10_CUDA_CHECK(cudaGraphAddMemsetNode(&last_, graph_.get(), &before, count, &fill));
    } else {
      cudaMemcpy3DParms copy{};
      C10_CUDA_CHECK(cudaGraphMemcpyNodeGetParams(node, &copy));
      C10_CUDA_CHECK(cudaGraphAddMemcpyNode(&last_, graph_.get(), &before, count, &copy));
    }
  }

  std::shared_ptr<CUgraphExec_st> instantiate() const {
    cudaGraphExec_t executable = nullptr;
    C10_CUDA_CHECK(cudaGraphInstantiate(&executable, graph_.get(), 0));
    return {executable, cudaGraphExecDestroy};
  }

 private:
  OwnedGraph graph_{nullptr, cudaGraphDestroy};
  cudaGraphNode_t last_ = nullptr;
};

}  // namespace

void KeptGraph::replay_as(cudaGraphExec_t other) {
  const auto restore =
      c10::make_scope_exit([this, own = std::exchange(graph_exec_, other)] { graph_exec_ = own; });
  replay();
}

uint64_t stack_kind(KeptGraph& graph) {
  const std::vector<cudaGraphNode_t> nodes = nodes_of(graph.raw_cuda_graph());
  if (driver().parameter == nullptr || !are_in_order(nodes, graph.raw_cuda_graph())) {
    return 0;
  }
  uint64_t kind = 0;
  size_t stackable = 0;
  for (cudaGraphNode_t node : nodes) {
    const cudaGraphNodeType type = type_of(node);
    if (type != cudaGraphNodeTypeKernel && type != cudaGraphNodeTypeMemset &&
        type != cudaGraphNodeTypeMemcpy) {
      return 0;
    }
    const uint64_t launch = launch_kind(node);
    stackable += launch != 0 ? 1 : 0;
    kind = kernels::mix(kind, launch);
  }
  if (std::getenv("LAB_W")) fprintf(stderr, "LAB %zu of %zu nodes\n", stackable, nodes.size());
  return (std::getenv("LAB_ANY") ? 10 : 2) * stackable > nodes.size() ? kind : 0;
}

Graph stack_graphs(std::vector<std::shared_ptr<KeptGraph>> graphs) {
  std::vector<std::vector<cudaGraphNode_t>> jobs(graphs.size());
  std::ranges::transform(graphs, jobs.begin(),
                         [](const auto& graph) { return nodes_of(graph->raw_cuda_graph()); });
  std::vector<Step> steps = steps_of(jobs);
  if (std::getenv("LAB_W")) fprintf(stderr, "LAB stack of %zu nodes\n", steps.size());

  // A row for each pointer of each launch, with each job's distance from that row.
  int64_t rows = 0;
  for (const Step& step : steps) {
    rows += std::ssize(step.pointers);
  }
  const int64_t width = (std::ssize(jobs) + 1) / 2 * 2;  // so that each row is aligned
  const auto longs = at::TensorOptions(at::kLong);
  const at::Tensor filled = at::empty({rows, width}, longs.pinned_memory(true));
  const at::Tensor table = at::empty({rows, width}, longs.device(at::kCUDA));

  Chain chain;
  int64_t entry = 0;
  for (const Step& step : steps) {
    if (step.kernels.empty()) {
      chain.add_copy(step.node);
      continue;
    }
    Kernel kernel = step.kernels.front();
    std::vector<void*> arguments(kernel.kernelParams, kernel.kernelParams + step.argument_count);
    std::vector<int64_t> addresses(step.argument_count);
    for (const size_t at : step.pointers) {
      addresses[at] = reinterpret_cast<int64_t>(table.data_ptr<int64_t>() + entry) +
                      pointer_at(arguments[at]) % kAlignment;
      arguments[at] = &addresses[at];
      std::ranges::transform(step.kernels, filled.data_ptr<int64_t>() + entry, [&](Kernel own) {
        return (pointer_at(own.kernelParams[at]) - addresses[at]) / kAlignment;
      });
      entry += width;
    }
    kernel.kernelParams = arguments.data();
    kernel.gridDimZ = static_cast<unsigned>(jobs.size());
    chain.add_kernel(kernel, step.node);
  }
  table.copy_(filled, /*non_blocking=*/true);

  return [graphs = std::move(graphs), table, all = chain.instantiate(),
          nothing = Chain().instantiate()] {
    for (const std::shared_ptr<KeptGraph>& graph : graphs) {
      graph->replay_as(graph == graphs.back() ? all.get() : nothing.get());
    }
  };
}

}  // namespace packrun::worker
