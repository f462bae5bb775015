// Trains and evaluates a scripted or traced TorchScript file.
#include <ATen/ops/scalar_tensor.h>
#include <packrun/basic_model.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <string>
#include <utility>

#include "plugins/models/torchscript/script.h"
#include "plugins/pytorch/file_cache.h"
#include "plugins/pytorch/own_loss.h"

namespace packrun::torchscript {
namespace {

namespace jit = torch::jit;
using c10::IValue;

/// A number or tensor that `forward` assigns to. Between two calls its value is in one lasting
/// tensor, since that is all that packrun saves and restores.
class AssignedAttribute {
 public:
  static bool can_keep(const IValue& value) {
    return value.isInt() || value.isDouble() || value.isBool() ||
           (value.isTensor() && value.toTensor().defined() && !value.toTensor().requires_grad());
  }

  AssignedAttribute(const jit::Module& owner, std::string name)
      : owner_(owner), name_(std::move(name)) {
    const IValue value = owner_.attr(name_);
    is_number_ = !value.isTensor();
    store_ = is_number_ ? at::scalar_tensor(value.toScalar(), value.toScalar().type())
                        : value.toTensor();
  }

  bool is_number() const { return is_number_; }
  const at::Tensor& store() const { return store_; }

  void before_forward() {
    if (is_number_) {
      owner_.setattr(name_, store_.item());
    } else if (const IValue value = owner_.attr(name_);
               value.isTensor() && value.toTensor().is_same(store_)) {
      owner_.setattr(name_, store_.clone());  // autograd may need the old value
    }
  }

  void after_forward() {
    const IValue value = owner_.attr(name_);
    if (is_number_ && value.isScalar()) {
      store_.fill_(value.toScalar());
    } else if (value.isTensor() && value.toTensor().sizes() == store_.sizes()) {
      store_.copy_(value.toTensor().detach());
      owner_.setattr(name_, store_);
    }
  }

 private:
  jit::Module owner_;
  std::string name_;
  bool is_number_ = false;
  at::Tensor store_;
};

void add_outputs(const IValue& value, const std::string& name, sdk::Tensors& outputs) {
  if (value.isTensor()) {
    outputs.add(name, value.toTensor());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const IValue& key = entry.key();
      add_outputs(entry.value(),
                  pytorch::member_name(name, key.isString() ? key.toStringRef() : c10::str(key)),
                  outputs);
    }
  } else if (value.isTuple() || value.isList()) {
    const auto items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    const auto fields = value.isTuple() ? value.toTupleRef().type()->schema() : nullptr;
    for (size_t i = 0; i < items.size(); ++i) {
      add_outputs(items[i],
                  fields ? pytorch::member_name(name, fields->arguments()[i].name())
                         : pytorch::item_name(name, i),
                  outputs);
    }
  }
}

template <typename NamedList>
sdk::Tensors to_tensors(const NamedList& named) {
  sdk::Tensors tensors;
  for (const auto& item : named) {
    tensors.add(item.name, item.value);
  }
  return tensors;
}

sdk::Tensors state_of(const jit::Module& module) {
  sdk::Tensors state = to_tensors(module.named_parameters());
  for (const auto& item : module.named_buffers()) {
    state.add(item.name, item.value);
  }
  return state;
}

/// A script with one job's tensors.
class Instance {
 public:
  /// With `owner`, parameters and buffers are the owner's of the same names.
  Instance(const std::string& path, const sdk::Task& task, const Instance* owner)
      : script_(pytorch::load_cached<Script>(path)) {
    const auto required = static_cast<size_t>(
        std::ranges::count(script_->inputs, false, &pytorch::ModelInput::has_default));
    const sdk::Task offer = script_->returns_loss ? pytorch::offering_target(task, required) : task;
    for (const sdk::Field* field : pytorch::bind_inputs(script_->inputs, offer)) {
      fields_.push_back(field != nullptr ? field->name : "");
    }
    const sdk::Tensors owned = owner != nullptr ? state_of(owner->module_) : sdk::Tensors();
    IValue::HashIdentityIValueMap copies;
    for (const auto& [name, tensor] : state_of(script_->module)) {
      const at::Tensor* shared = owned.find(name);
      if (owner != nullptr && (shared == nullptr || shared->sizes() != tensor.sizes())) {
        throw std::runtime_error(c10::str("it is not the model of 'path', which has no tensor '",
                                          name, "' of shape ", tensor.sizes()));
      }
      if (tensor.requires_grad() && tensor.scalar_type() != at::kFloat) {
        throw std::runtime_error(c10::str("its '", name, "' is of type ", tensor.scalar_type(),
                                          "; save the model after model.float()"));
      }
      copies.try_emplace(tensor, shared != nullptr ? *shared : copy_of(tensor));
    }
    const auto state = copies;
    module_ = IValue(script_->module._ivalue()).deepcopy(copies).toObject();
    for (const auto& [original, copy] : copies) {
      if (copy.isTensor() && copy.toTensor().defined() && !state.contains(original)) {
        attributes_.push_back(copy.toTensor());
      }
    }
    find_assigned();
  }

  const Script& script() const { return *script_; }
  jit::Module& module() { return module_; }
  const jit::Module& module() const { return module_; }
  /// The tensors that are neither parameters nor buffers.
  const std::vector<at::Tensor>& attributes() const { return attributes_; }

  bool keeps_assignments() const { return !assigned_.empty(); }

  sdk::Tensors forward(const sdk::Tensors& batch, bool switch_off) {
    // The optimising executor changes kernels over the first calls, and with them the rounding.
    const jit::GraphOptimizerEnabledGuard no_optimizing(false);
    const at::Device device = batch.first().device();
    std::unique_ptr<jit::GraphFunction>& function = functions_[{device.str(), switch_off}];
    if (!function) {
      function = std::make_unique<jit::GraphFunction>(
          "forward", script_->graph_for(device, switch_off), nullptr);
    }
    const auto& formals = script_->module.get_method("forward").function().getSchema().arguments();
    jit::Stack stack{module_._ivalue()};
    for (size_t i = 0; i < fields_.size(); ++i) {
      // The copy is for a model that works in place: a batch may be a view of the dataset.
      stack.push_back(fields_[i].empty() ? *formals[i + 1].default_value()
                                         : IValue(batch[fields_[i]].clone()));
    }
    std::ranges::for_each(assigned_, &AssignedAttribute::before_forward);
    function->run(stack);
    std::ranges::for_each(assigned_, &AssignedAttribute::after_forward);
    sdk::Tensors outputs;
    add_outputs(stack.back(), std::string(pytorch::kOutputName), outputs);
    TORCH_CHECK(!outputs.empty(), "the model returns no tensor");
    return outputs;
  }

 private:
  void find_assigned() {
    for (const jit::Module& part : module_.modules()) {
      for (const auto& [type, name] : script_->assigned) {
        if (part.type().get() == type && AssignedAttribute::can_keep(part.attr(name)) &&
            assigned_.emplace_back(part, name).is_number()) {
          attributes_.push_back(assigned_.back().store());
        }
      }
    }
  }

  static at::Tensor copy_of(const at::Tensor& tensor) {
    return tensor.detach()
        .clone(at::MemoryFormat::Contiguous)
        .requires_grad_(tensor.requires_grad());
  }

  std::shared_ptr<const Script> script_;
  jit::Module module_;
  std::vector<std::string> fields_;  ///< for each input; empty where it keeps its default
  std::vector<at::Tensor> attributes_;
  std::vector<AssignedAttribute> assigned_;
  std::map<std::pair<std::string, bool>, std::unique_ptr<jit::GraphFunction>> functions_;
};

class TorchScript : public pytorch::ModelWithOwnLoss {
 public:
  static sdk::Parameters declare() { return pytorch::file_parameters("a TorchScript file"); }

  TorchScript(const sdk::Settings& settings, const sdk::Task& task) {
    for (const std::string parameter : {"path", "eval_path"}) {
      if (settings.has(parameter)) {
        pytorch::blaming(parameter, [&] {
          instances_.emplace_back(settings.get<std::string>(parameter), task,
                                  instances_.empty() ? nullptr : &instances_.front());
        });
      }
    }
    const auto* evaluation = instances_.size() > 1 ? &instances_.back().script().signs : nullptr;
    switches_off_ =
        pytorch::check_modes(instances_.front().script().signs, evaluation, task, settings);
    if ((task.trains ? instances_.front() : instances_.back()).script().returns_loss) {
      set_own_loss(pytorch::kLossName);
    }
    if (instances_.front().keeps_assignments()) {
      settings.corrects("what forward assigned to was not saved and restored");
    }
  }

  sdk::Tensors forward(const sdk::Tensors& batch) override try {
    return training_ ? instances_.front().forward(batch, false)
                     : instances_.back().forward(batch, switches_off_);
  } catch (const std::runtime_error& error) {
    // The interpreter puts two tracebacks before the cause.
    const std::string message = error.what();
    constexpr std::string_view kCause = "\nRuntimeError: ";
    const size_t cause = message.rfind(kCause);
    if (cause == std::string::npos) {
      throw;
    }
    throw std::runtime_error(
        message.substr(0, message.find_last_not_of('\n') + 1).substr(cause + kCause.size()));
  }

  sdk::Traits traits() const override {
    const bool keeps_state = !instances_.front().script().assigned.empty() ||
                             !instances_.back().script().assigned.empty();
    return {.capturable = !keeps_state, .has_loss = has_own_loss(), .fixed_weights = true};
  }

  sdk::Tensors parameter_tensors() const override {
    return to_tensors(instances_.front().module().named_parameters());
  }

  sdk::Tensors buffer_tensors() const override {
    return to_tensors(instances_.front().module().named_buffers());
  }

  sdk::Tensors transient_tensors() const override {
    sdk::Tensors tensors;
    for (const Instance& instance : instances_) {
      for (const at::Tensor& tensor : instance.attributes()) {
        tensors.add(c10::str("attribute.", tensors.size()), tensor);
      }
    }
    return tensors;
  }

  void set_training(bool training) override {
    training_ = training;
    for (Instance& instance : instances_) {
      instance.module().train(training);
    }
  }

 private:
  std::list<Instance> instances_;  ///< of `path`, then of any `eval_path`
  bool switches_off_ = false;
  bool training_ = false;
};

}  // namespace
}  // namespace packrun::torchscript

PACKRUN_MODEL(packrun::torchscript::TorchScript, "A PyTorch model saved as TorchScript")
