#include "runner/worker/plugin_host/plugin_model.h"

#include <set>

#include "runner/job/python_call.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/plugin_host/kept_draws.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/plugin_host/reply.h"

namespace packrun::worker {
namespace {

/// Points into `tensors`, which must outlive it.
class TensorsView {
 public:
  explicit TensorsView(const Tensors& tensors) {
    items_.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) {
      items_.push_back({name.c_str(), sdk::detail::to_c(tensor)});
    }
  }

  PackrunTensors get() const { return {items_.data(), items_.size()}; }

 private:
  std::vector<PackrunNamedTensor> items_;
};

PackrunField to_c(const FieldDescription& field) {
  return {sizeof(PackrunField), field.name.c_str(), field.shape.data(), field.shape.size(),
          field.value_count};
}

}  // namespace

PluginModel::PluginModel(const Settings& settings, const JobPlan& plan, const DataDescription& data)
    : trainable_(settings.texts("trainable")) {
  const KeptDrawsScope kept_draws;
  if (!packrun::is_python(settings, "model")) {
    create(settings, plan, data);
  }
  if (plan.compiles || has_python_objects(settings)) {
    python_ = std::make_shared<PythonJob>(settings, plan, data);
    traits_ |= python_->traits | (python_->replaces_loss ? PACKRUN_MODEL_HAS_LOSS : 0);
    warnings_.insert(warnings_.end(), python_->files.begin(), python_->files.end());
  }
  if (is_python()) {
    table_ = &python_model_table();
    object_ = python_;
  }
  freeze();
}

void PluginModel::create(const Settings& settings, const JobPlan& plan,
                         const DataDescription& data) {
  const PluginLibrary& library = load_plugin(settings.get<Path>("model.plugin").resolved);
  table_ = library.table->model;

  std::vector<PackrunField> inputs;
  std::vector<const PackrunField*> input_pointers;
  inputs.reserve(data.inputs.size());
  input_pointers.reserve(data.inputs.size());
  for (const FieldDescription& field : data.inputs) {
    input_pointers.push_back(&inputs.emplace_back(to_c(field)));
  }
  const PackrunField target = data.target ? to_c(*data.target) : PackrunField{};
  const std::vector<int64_t> batch_sizes = plan.batch_sizes();
  const PackrunTask task{
      .size = sizeof(PackrunTask),
      .inputs = input_pointers.data(),
      .input_count = input_pointers.size(),
      .target = data.target ? &target : nullptr,
      // Binary cross entropy wants one logit for a label, not one for each class.
      .classes = plan.loss == "bce" ? 0 : data.classes,
      .trains = plan.has(Phase::training),
      .evaluates = plan.has(Phase::validation) || plan.has(Phase::scoring),
      .batch_sizes = batch_sizes.data(),
      .batch_size_count = batch_sizes.size(),
      .may_fuse = plan.may_fuse && !plan.compiles,
  };

  const PluginSettings values(library, settings, "model.");
  Reply reply("model");
  void* object = nullptr;
  seed_cpu_generator(plan.seed);
  reply.check(table_->create(values.view(), &task, reply.get(), &object));
  object_ = {object, table_->destroy};
  reply.check(table_->traits(object, reply.get(), &traits_));
  warnings_ = std::move(reply.warnings);
}

bool PluginModel::is_python() const {
  return python_ && python_->has_model;
}

bool PluginModel::has_python_loss() const {
  return python_ && python_->replaces_loss;
}

bool PluginModel::has_python_optimizer() const {
  return python_ && python_->updates;
}

bool PluginModel::is_lightning() const {
  return python_ && python_->takes_steps;
}

void PluginModel::drop_idle_phases(JobPlan& plan) const {
  for (const Phase phase : python_ ? python_->idle_phases : std::vector<Phase>()) {
    plan.phases[static_cast<size_t>(phase)].reset();
  }
}

void PluginModel::freeze() {
  if (!trainable_.empty()) {
    frozen_ = {trainable_, state({PACKRUN_STATE_PARAMETERS}), state({PACKRUN_STATE_BUFFERS})};
  }
}

Tensors PluginModel::saved_state() const {
  return state({PACKRUN_STATE_PARAMETERS, PACKRUN_STATE_BUFFERS});
}

std::vector<at::Tensor> PluginModel::whole_state() const {
  std::vector<at::Tensor> tensors;
  std::set<const void*> seen;
  for (const auto& [name, tensor] :
       state({PACKRUN_STATE_PARAMETERS, PACKRUN_STATE_BUFFERS, PACKRUN_STATE_TRANSIENT})) {
    if (seen.insert(tensor.unsafeGetTensorImpl()).second) {
      tensors.push_back(tensor);
    }
  }
  return tensors;
}

int64_t PluginModel::state_bytes() const {
  int64_t bytes = 0;
  for (const at::Tensor& tensor : whole_state()) {
    bytes += static_cast<int64_t>(tensor.nbytes());
  }
  return bytes;
}

Tensors PluginModel::trained_parameters() const {
  Tensors trained;
  std::set<const void*> seen;
  for (const auto& [name, tensor] : parameters()) {
    if (tensor.requires_grad() && seen.insert(tensor.unsafeGetTensorImpl()).second) {
      trained.add(name, tensor);
    }
  }
  return trained;
}

std::vector<sdk::DenseLayer> PluginModel::dense_layers() const {
  Reply reply("model");
  if (table_->size > offsetof(PackrunModelTable, dense_layers) && table_->dense_layers != nullptr) {
    reply.check(table_->dense_layers(object_.get(), reply.get()));
  }
  return std::move(reply.dense_layers);
}

void PluginModel::move_to(at::Device device) {
  Reply reply("model");
  if (!is_python()) {
    reply.check(table_->move_to(object_.get(), device.str().c_str(), reply.get()));
  }
  if (python_) {
    python_->object.run("move_to", {{"device", device.str()}});
  }
  freeze();  // the tensors may be new ones
}

void PluginModel::set_training(bool training) {
  if (training_ != training) {
    Reply reply("model");
    reply.check(table_->set_training(object_.get(), training ? 1 : 0, reply.get()));
    training_ = training;
  }
}

Tensors PluginModel::forward(const Tensors& batch, std::function<void(int64_t)> on_branch) {
  Reply reply("model");
  reply.on_branch = std::move(on_branch);
  const FrozenTensors::Scope holding_still(frozen_);
  const auto run_plugin = [&] {
    return reply.check(table_->forward(object_.get(), TensorsView(batch).get(), reply.get()));
  };
  Tensors outputs =
      python_ && python_->compiles_export ? python_->run_export(batch, run_plugin) : run_plugin();
  if (outputs.empty() || !outputs.first().defined()) {
    throw SettingError("model", "the model's forward() returned no tensor");
  }
  return outputs;
}

at::Tensor PluginModel::loss(const Tensors& outputs, const Tensors& batch) {
  Reply reply("model");
  const auto compute = has_python_loss() ? python_model_table().loss : table_->loss;
  const Tensors loss =
      reply.check(compute(has_python_loss() ? python_.get() : object_.get(),
                          TensorsView(outputs).get(), TensorsView(batch).get(), reply.get()));
  if (loss.empty() || !loss.first().defined() || loss.first().numel() != 1) {
    throw SettingError("model", "the model's loss() must return one number: the batch's mean");
  }
  return loss.first();
}

bool PluginModel::computes_loss(const Tensors& batch) {
  try {
    const Tensors outputs = forward(batch);
    Reply reply("model");
    return table_->loss != nullptr && table_->loss(object_.get(), TensorsView(outputs).get(),
                                                   TensorsView(batch).get(), reply.get()) == 0;
  } catch (const SettingError&) {
    return false;
  }
}

Tensors PluginModel::take_step(const Tensors& batch) {
  const FrozenTensors::Scope holding_still(frozen_);
  return python_->object.run("step", {}, batch).tensors;
}

Tensors PluginModel::metrics(const Tensors& outputs, const Tensors& batch) {
  Reply reply("model");
  return reply.check(table_->metrics(object_.get(), TensorsView(outputs).get(),
                                     TensorsView(batch).get(), reply.get()));
}

Tensors PluginModel::state(std::initializer_list<uint32_t> parts) const {
  Tensors all;
  for (const uint32_t part : parts) {
    Reply reply("model");
    for (const auto& [name, tensor] :
         reply.check(table_->state(object_.get(), part, reply.get()))) {
      if (tensor.defined()) {
        all.add(name, tensor);
      }
    }
  }
  return all;
}

}  // namespace packrun::worker
