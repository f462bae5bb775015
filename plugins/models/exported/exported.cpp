// Trains and evaluates a torch.export file by running its graph through LibTorch's dispatcher.
#include <packrun/basic_model.h>

#include <algorithm>

#include "formats/arrays/array_tensor.h"
#include "plugins/models/exported/instance.h"
#include "plugins/pytorch/file_cache.h"
#include "plugins/pytorch/own_loss.h"

namespace packrun::exported {
namespace {

/// Constants are left out, since each mode has its own.
bool have_equal_weights(const Program& first, const Program& second) {
  return std::ranges::all_of(second.tensors, [&](const StoredTensor& tensor) {
    const auto match = std::ranges::find(first.tensors, tensor.name, &StoredTensor::name);
    return tensor.role == Role::constant ||
           (match != first.tensors.end() && match->array.type == tensor.array.type &&
            formats::to_tensor(match->array).equal(formats::to_tensor(tensor.array)));
  });
}

/// Whether one call of the helper wrote both. Its first release left no mark of that.
bool are_twins(const Program& training, const Program& evaluation) {
  return evaluation.declared_training == false && training.pair == evaluation.pair &&
         (!training.pair.empty() || have_equal_weights(training, evaluation));
}

/// Why training the graph would not be training the model; empty if it would.
std::string obstacle_to_training(const Program& program) {
  if (!program.overlapping.empty()) {
    return "the parameters " + program.overlapping +
           " share memory, and training would part them; use one Parameter, and take views of it "
           "in forward()";
  }
  if (program.origin.decomposed && !program.origin.only_torch_layers) {
    return "the model has been through run_decompositions(), which drops detach and no_grad, so "
           "it cannot be trained; export it without that";
  }
  if (program.origin.applies_function && !program.declared_training.has_value()) {
    return "the model applies an autograd.Function, whose backward the file lacks, so it cannot "
           "be trained; export it with packrun_export.py, which checks the gradients";
  }
  return "";
}

void check_precision(const Precision& precision, const sdk::Settings& settings) {
  if (settings.has("as_float32") && settings.get<bool>("as_float32")) {
    return;
  }
  for (const at::ScalarType type : precision.replaced()) {
    if (type == at::kDouble) {
      throw sdk::ParameterError("path",
                                "the model has float64 weights, and packrun computes in float32; "
                                "state 'as_float32: true' if that is precise enough");
    }
    settings.warn("path", c10::str("the model was exported with ", type, " weights, and will run ",
                                   "in float32, or as the job's 'precision' says"));
  }
}

class Exported : public pytorch::ModelWithOwnLoss {
 public:
  static sdk::Parameters declare() {
    sdk::Parameters parameters = pytorch::file_parameters("a torch.export .pt2 file");
    parameters.push_back(
        sdk::optional<bool>("as_float32", "run a model that has float64 weights in float32"));
    return parameters;
  }

  Exported(const sdk::Settings& settings, const sdk::Task& task) {
    instances_.reserve(2);
    pytorch::blaming(
        "path", [&] { instances_.emplace_back(settings.get<std::string>("path"), task, nullptr); });
    const CompiledFile& file = instances_.front().file();
    if (const std::string obstacle = obstacle_to_training(file.program);
        task.trains && !obstacle.empty()) {
      throw sdk::ParameterError("path", obstacle);
    }
    if (settings.has("eval_path")) {
      add_named_evaluation(settings, task);
    } else if (task.evaluates && file.program.declared_training == true &&
               !pytorch::serves_both_modes(settings)) {
      add_twin(settings, task);
    }
    const auto* evaluation = instances_.size() > 1 ? &instances_[1].file().as_saved.signs : nullptr;
    if (pytorch::check_modes(file.as_saved.signs, evaluation, task, settings)) {
      evaluation_mode_ = Mode::switched_off;
    }
    check_precision(file.precision, settings);
    set_own_loss((task.trains ? instances_.front() : instances_.back()).fit().loss);
  }

  sdk::Tensors forward(const sdk::Tensors& batch) override {
    own_tensors();
    return training_ ? instances_.front().forward(batch, Mode::as_saved)
                     : instances_.back().forward(batch, evaluation_mode_);
  }

  sdk::Traits traits() const override {
    return {
        .has_loss = has_own_loss(),
        .fixed_weights = true,
        .fixed_batch = instances_.front().fit().fixed_batch || instances_.back().fit().fixed_batch,
        .fuses = std::ranges::any_of(instances_, &Instance::has_stages)};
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
  void add_named_evaluation(const sdk::Settings& settings, const sdk::Task& task) {
    pytorch::blaming("eval_path", [&] {
      instances_.emplace_back(settings.get<std::string>("eval_path"), task, &instances_.front());
    });
    const std::string& pair = instances_.front().file().program.pair;
    const std::string& other = instances_.back().file().program.pair;
    if (!pair.empty() && !other.empty() && pair != other) {
      throw sdk::ParameterError("eval_path",
                                "it was exported from another model than 'path' was; leave out "
                                "'eval_path' to use the file that was written beside 'path'");
    }
  }

  /// Evaluates with the file that the helper wrote beside `path`, if that is still there.
  void add_twin(const sdk::Settings& settings, const sdk::Task& task) {
    std::filesystem::path path = settings.get<std::string>("path");
    if (!std::filesystem::exists(path.replace_extension(".eval.pt2"))) {
      return;
    }
    const Program& training = instances_.front().file().program;
    pytorch::blaming("path", [&] {
      if (!are_twins(training, pytorch::load_cached<CompiledFile>(path)->program)) {
        throw std::runtime_error(path.filename().string() +
                                 " is not the evaluation graph that was exported with it; export "
                                 "the model again, or name the right file as 'eval_path'");
      }
      instances_.emplace_back(path, task, &instances_.front());
    });
    settings.also_reads(path.string());
    if (!training.origin.only_torch_layers) {
      settings.corrects("a training graph was evaluated in place of its twin");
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

  std::vector<Instance> instances_;  ///< of `path`, then of any evaluation graph
  Mode evaluation_mode_ = Mode::as_saved;
  bool training_ = false;
  mutable std::optional<at::Device> device_;  ///< empty while the tensors are views of the files
};

}  // namespace
}  // namespace packrun::exported

PACKRUN_MODEL(packrun::exported::Exported, "A PyTorch model saved with torch.export")
