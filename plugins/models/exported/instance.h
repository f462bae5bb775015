#pragma once

#include <packrun/basic_model.h>

#include <filesystem>

#include "plugins/models/exported/feeds.h"
#include "plugins/models/exported/plan.h"

namespace packrun::exported {

/// A .pt2 file, ready to run. All the jobs that name the file share one.
struct CompiledFile {
  explicit CompiledFile(const std::filesystem::path& path);

  Program program;
  Precision precision;
  Plan as_saved;
  Plan switched_off;
  // The same two with fused convolutions, if they have any.
  std::optional<Plan> staged_as_saved;
  std::optional<Plan> staged_switched_off;
};

/// A compiled file with one job's tensors.
class Instance {
 public:
  /// With `owner`, parameters and buffers are the owner's of the same names. Throws if the file
  /// is unusable, or does not fit the task or the owner.
  Instance(const std::filesystem::path& path, const sdk::Task& task, const Instance* owner);

  const CompiledFile& file() const { return *file_; }
  const Fit& fit() const { return fit_; }
  bool has_stages() const { return has_stages_; }

  /// Adds the tensors of a role that are not the owner's.
  void list(Role role, sdk::Tensors& tensors) const;

  /// The tensors start as views of the file, which must not be written. This gives each its own
  /// memory on `device`.
  void copy_to(at::Device device) const;

  sdk::Tensors forward(const sdk::Tensors& batch, Mode mode) const;

  /// Empty unless all that the program does is to flatten its input and pass it through these.
  std::vector<sdk::DenseLayer> dense_layers() const;

 private:
  const Plan& plan_for(Mode mode) const;
  void borrow(const StoredTensor& stored, const Instance& owner);

  std::shared_ptr<const CompiledFile> file_;
  Fit fit_;
  bool has_stages_;
  Frame stored_;  ///< the frame that a run starts from
  std::set<Slot> borrowed_;
};

}  // namespace packrun::exported
