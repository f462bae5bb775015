#pragma once

#include <packrun/abi.h>
#include <packrun/basic_model.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/worker/plan/job_plan.h"
#include "runner/worker/plugin_host/freezing.h"

namespace packrun::worker {

struct PythonJob;

/// A model plugin's object, behind its C table. Its errors are thrown as SettingError.
class PluginModel {
 public:
  /// Builds it on the CPU from the job's seed, which it gives to LibTorch's default generator.
  PluginModel(const Settings& settings, const JobPlan& plan, const DataDescription& data);

  bool is_capturable() const { return (traits_ & PACKRUN_MODEL_NOT_CAPTURABLE) == 0; }
  bool has_loss() const { return (traits_ & PACKRUN_MODEL_HAS_LOSS) != 0; }
  bool has_fixed_weights() const { return (traits_ & PACKRUN_MODEL_FIXED_WEIGHTS) != 0; }
  bool has_fixed_batch() const { return (traits_ & PACKRUN_MODEL_FIXED_BATCH) != 0; }
  bool fuses() const { return (traits_ & PACKRUN_MODEL_FUSES) != 0; }
  const std::vector<SettingIssue>& warnings() const { return warnings_; }

  /// Null unless the job's model, loss, optimizer or schedule comes from Python, or it is compiled.
  const PythonJob* python() const { return python_.get(); }
  /// Whether Python computes the loss, whatever `loss` says.
  bool has_python_loss() const;
  bool has_python_optimizer() const;
  bool is_lightning() const;
  /// Drops the phases for which a LightningModule has no step.
  void drop_idle_phases(JobPlan& plan) const;

  /// What a weights file holds: parameters and buffers, a tied one under each of its names.
  sdk::Tensors saved_state() const;
  /// Each tensor that a step may change, once.
  std::vector<at::Tensor> whole_state() const;
  int64_t state_bytes() const;
  /// Whether it has buffers that a weights file does not hold.
  bool has_transient_state() const { return !state({PACKRUN_STATE_TRANSIENT}).empty(); }
  /// A tied one under each of its names.
  sdk::Tensors parameters() const { return state({PACKRUN_STATE_PARAMETERS}); }
  /// Each parameter that requires a gradient, once.
  sdk::Tensors trained_parameters() const;
  /// Those that `trainable` leaves out.
  const sdk::Tensors& frozen_buffers() const { return frozen_.buffers(); }
  /// Empty unless the model says that it is nothing but these.
  std::vector<sdk::DenseLayer> dense_layers() const;

  void move_to(at::Device device);
  void set_training(bool training);

  /// `on_branch` is told what PackrunReply.branch is.
  sdk::Tensors forward(const sdk::Tensors& batch, std::function<void(int64_t)> on_branch = {});
  at::Tensor loss(const sdk::Tensors& outputs, const sdk::Tensors& batch);
  /// Whether forward() and then loss() succeed on the batch, whatever its traits say.
  bool computes_loss(const sdk::Tensors& batch);
  /// A LightningModule's whole step. It has outputs only if the job needs them.
  sdk::Tensors take_step(const sdk::Tensors& batch);
  sdk::Tensors metrics(const sdk::Tensors& outputs, const sdk::Tensors& batch);

 private:
  sdk::Tensors state(std::initializer_list<uint32_t> parts) const;
  void create(const Settings& settings, const JobPlan& plan, const DataDescription& data);
  void freeze();
  bool is_python() const;

  const PackrunModelTable* table_ = nullptr;
  std::shared_ptr<void> object_;
  std::shared_ptr<PythonJob> python_;
  uint32_t traits_ = 0;
  std::optional<bool> training_;
  std::vector<SettingIssue> warnings_;
  formats::NamePatterns trainable_;
  FrozenTensors frozen_;
};

}  // namespace packrun::worker
