// Trains and evaluates a torch.export file by running its graph through LibTorch's dispatcher.
#include <packrun/basic_model.h>

#include <algorithm>

#include "plugins/models/exported/instance.h"

namespace packrun::exported {
namespace {

/// The file does not say so, but torch.nn's layers become these operators only in that way.
bool seems_decomposed(const Program& program) {
  static const std::set<std::string_view> signs{
      "aten.addmm.default",          "aten.convolution.default",
      "aten._softmax.default",       "aten.native_layer_norm.default",
      "aten.native_dropout.default", "aten._native_batch_norm_legit_functional.default"};
  return !program.declared_training.has_value() &&
         std::ranges::any_of(program.calls,
                             [](const Call& call) { return signs.contains(call.op); });
}

class Exported : public sdk::BasicModel {
 public:
  static sdk::Parameters declare() { return pytorch::file_parameters("a torch.export .pt2 file"); }

  Exported(const sdk::Settings& settings, const sdk::Task& task) {
    instances_.reserve(2);
    add_instance("path", settings, task);
    if (settings.has("eval_path")) {
      add_instance("eval_path", settings, task);
    }
    const CompiledFile& file = instances_.front().file();
    const auto* evaluation = instances_.size() > 1 ? &instances_[1].file().as_saved.signs : nullptr;
    if (pytorch::check_modes(file.as_saved.signs, evaluation, task, settings)) {
      evaluation_mode_ = Mode::switched_off;
    }
    if (task.trains && !file.program.overlapping.empty()) {
      throw sdk::ParameterError("path", "the parameters " + file.program.overlapping +
                                            " share memory, and training would part them; use one "
                                            "Parameter, and take views of it in forward()");
    }
    if (task.trains && seems_decomposed(file.program)) {
      settings.warn("path",
                    "the model seems to have been through run_decompositions(), which drops detach "
                    "and no_grad and so can change its gradients; export it without that");
    }
    for (const at::ScalarType type : file.precision.replaced()) {
      settings.warn("path",
                    c10::str("the model was exported with ", type, " weights, and will run ",
                             "in float32, or as the job's 'precision' says"));
    }
  }

  sdk::Tensors forward(const sdk::Tensors& batch) override {
    own_tensors();
    return training_ ? instances_.front().forward(batch, Mode::as_saved)
                     : instances_.back().forward(batch, evaluation_mode_);
  }

  sdk::Traits traits() const override {
    return {
        .fixed_weights = true,
        .fixed_batch = instances_.front().fit().fixed_batch || instances_.back().fit().fixed_batch};
  }

  std::vector<sdk::DenseLayer> dense_layers() const override {
    own_tensors();
    return instances_.front().dense_layers();
  }

  sdk::Tensors parameter_tensors() const override { return tensors({Role::parameter}); }
  sdk::Tensors buffer_tensors() const override { return tensors({Role::buffer}); }
  sdk::Tensors transient_tensors() const override {
    return tensors({Role::unsaved_buffer, Role::constant});
  }

  void set_training(bool training) override { training_ = training; }

  void move_to(at::Device device) override { place(device); }

 private:
  void add_instance(const std::string& parameter, const sdk::Settings& settings,
                    const sdk::Task& task) {
    pytorch::blaming(parameter, [&] {
      instances_.emplace_back(settings.get<std::string>(parameter), task,
                              instances_.empty() ? nullptr : &instances_.front());
    });
    if (const std::string& guard = instances_.back().fit().unchecked_guard; !guard.empty()) {
      settings.warn(parameter,
                    "the export is only valid where " + guard + ", which is not checked");
    }
  }

  void place(at::Device device) const {
    if (device_ != device) {
      for (const Instance& instance : instances_) {
        instance.copy_to(device);
      }
      device_ = device;
    }
  }

  /// Left until the tensors are needed, so that they can go from the file straight to a GPU.
  void own_tensors() const { place(device_.value_or(at::kCPU)); }

  sdk::Tensors tensors(std::initializer_list<Role> roles) const {
    own_tensors();
    sdk::Tensors tensors;
    for (const Instance& instance : instances_) {
      for (const Role role : roles) {
        instance.list(role, tensors);
      }
    }
    return tensors;
  }

  std::vector<Instance> instances_;  ///< of `path`, then of any `eval_path`
  Mode evaluation_mode_ = Mode::as_saved;
  bool training_ = false;
  mutable std::optional<at::Device> device_;  ///< empty while the tensors are views of the files
};

}  // namespace
}  // namespace packrun::exported

PACKRUN_MODEL(packrun::exported::Exported, "A PyTorch model saved with torch.export")
