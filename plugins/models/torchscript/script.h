#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <set>

#include "plugins/pytorch/modes.h"
#include "plugins/pytorch/names.h"

namespace packrun::torchscript {

/// A TorchScript file, loaded on the CPU. All the jobs that name the file share one, and run
/// copies of its module.
struct Script {
  explicit Script(const std::filesystem::path& path);

  /// A copy of `forward` whose constants are on `device`.
  std::shared_ptr<torch::jit::Graph> graph_for(at::Device device, bool switch_off) const;

  torch::jit::Module module;
  std::shared_ptr<torch::jit::Graph> forward;  ///< with every call inlined
  std::vector<pytorch::ModelInput> inputs;
  pytorch::ModeSigns signs;
  /// The attributes that `forward` assigns to, each with its module's class.
  std::set<std::pair<const c10::Type*, std::string>> assigned;
  bool returns_loss = false;  ///< whether an output is always named "loss"
};

}  // namespace packrun::torchscript
