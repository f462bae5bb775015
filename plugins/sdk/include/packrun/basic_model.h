// What packrun needs of a model. Most authors derive from Model, in model.h; BasicModel is for
// a model that keeps its tensors itself, and compiles in a third of the time.
#pragma once

#include <packrun/boundary.h>
#include <packrun/branches.h>
#include <packrun/task.h>

#include <memory>
#include <string>
#include <vector>

namespace packrun::sdk {

struct Traits {
  /// False if a step depends on anything that the host keeps or draws, such as a counter: a
  /// replayed CUDA graph would freeze it.
  bool capturable = true;
  /// True if loss() is overridden. It is then the job's default loss.
  bool has_loss = false;
  /// True if the first weights come from a file, so that they are the same for every seed.
  bool fixed_weights = false;
  /// True if only the task's batch sizes work, so that validation may not try a smaller one.
  bool fixed_batch = false;
  /// True if Task::may_fuse made it choose other kernels for a GPU. Checkpoints record that.
  bool fuses = false;
};

/// With the members of PyTorch's BatchNorm1d or LayerNorm. Those that it lacks stay undefined.
struct DenseNorm {
  std::string kind;  ///< batch, layer, or empty for none
  at::Tensor weight;
  at::Tensor bias;
  double eps = 1e-5;
  double momentum = 0.1;
  at::Tensor running_mean;
  at::Tensor running_var;
  at::Tensor num_batches_tracked;
};

/// In training, `at::dropout(activation(norm(linear(x, weight, bias))), dropout, true)`.
struct DenseLayer {
  at::Tensor weight;
  at::Tensor bias;         ///< undefined for none
  std::string activation;  ///< relu, tanh, sigmoid, gelu, silu, or empty for none
  double dropout = 0;
  DenseNorm norm = {};
};

/// A derived class has a constructor `(const Settings&, const Task&)`, which builds the model on
/// the CPU, and may have `static Parameters declare()`.
class BasicModel {
 public:
  BasicModel() = default;
  BasicModel(const BasicModel&) = delete;
  BasicModel& operator=(const BasicModel&) = delete;
  virtual ~BasicModel() = default;

  /// `batch` holds every field of the dataset. The first output is the prediction that the
  /// built-in losses and accuracy read; returning a plain tensor works.
  virtual Tensors forward(const Tensors& batch) = 0;

  virtual Traits traits() const { return {}; }

  /// The mean loss of the batch, for a model whose traits have `has_loss`.
  virtual at::Tensor loss(const Tensors& /*outputs*/, const Tensors& /*batch*/) {
    throw std::logic_error("the model declares has_loss but does not override loss()");
  }

  /// Scalars that are means over the batch, with the same names each time. The results hold
  /// their means over a split as SPLIT_NAME.
  virtual Tensors metrics(const Tensors& /*outputs*/, const Tensors& /*batch*/) { return {}; }

  /// Optional, for a model whose forward() only flattens its one input and passes it through these
  /// layers, and that has no metrics(). packrun may then train it fused, many times faster.
  virtual std::vector<DenseLayer> dense_layers() const { return {}; }

  /// Named as in a state dict, where a tied tensor appears under each of its names.
  virtual Tensors parameter_tensors() const = 0;
  virtual Tensors buffer_tensors() const { return {}; }
  /// Buffers that a weights file does not hold.
  virtual Tensors transient_tensors() const { return {}; }

  /// Called before the first forward() and whenever the mode changes.
  virtual void set_training(bool /*training*/) {}

  /// By default this moves the tensors of the three lists above, in place.
  virtual void move_to(at::Device device) {
    for (const Tensors& tensors : {parameter_tensors(), buffer_tensors(), transient_tensors()}) {
      for (const NamedTensor& item : tensors) {
        item.tensor.set_data(item.tensor.detach().to(device));
      }
    }
  }
};

namespace detail {

inline Field from_c(const PackrunField& field) {
  return {field.name, {field.shape, field.shape + field.rank}, field.value_count};
}

inline Task from_c(const PackrunTask& c_task) {
  Task task;
  for (size_t i = 0; i < c_task.input_count; ++i) {
    task.inputs.push_back(from_c(*c_task.inputs[i]));
  }
  if (c_task.target != nullptr) {
    task.target = from_c(*c_task.target);
  }
  task.classes = c_task.classes;
  task.trains = c_task.trains != 0;
  task.evaluates = c_task.evaluates != 0;
  task.batch_sizes.assign(c_task.batch_sizes, c_task.batch_sizes + c_task.batch_size_count);
  task.may_fuse = c_task.may_fuse != 0;
  return task;
}

inline uint32_t to_c(const Traits& traits) {
  return (traits.capturable ? 0 : PACKRUN_MODEL_NOT_CAPTURABLE) |
         (traits.has_loss ? PACKRUN_MODEL_HAS_LOSS : 0) |
         (traits.fixed_weights ? PACKRUN_MODEL_FIXED_WEIGHTS : 0) |
         (traits.fixed_batch ? PACKRUN_MODEL_FIXED_BATCH : 0) |
         (traits.fuses ? PACKRUN_MODEL_FUSES : 0);
}

inline void reply_with(const PackrunReply* reply, const DenseLayer& layer) {
  const DenseNorm& norm = layer.norm;
  const PackrunDenseOptions options{sizeof(PackrunDenseOptions),
                                    layer.dropout,
                                    norm.kind.c_str(),
                                    to_c(norm.weight),
                                    to_c(norm.bias),
                                    norm.eps,
                                    norm.momentum,
                                    to_c(norm.running_mean),
                                    to_c(norm.running_var),
                                    to_c(norm.num_batches_tracked)};
  reply->dense_layer(reply->context, to_c(layer.weight), to_c(layer.bias),
                     layer.activation.c_str());
  reply->dense_options(reply->context, &options);
}

/// Held by a shared pointer because torch::nn::Module::modules() needs one.
using ModelHandle = std::shared_ptr<BasicModel>;

inline BasicModel& model_of(void* handle) {
  return **static_cast<ModelHandle*>(handle);
}

inline Tensors state_of(const BasicModel& model, uint32_t which) {
  switch (which) {
    case PACKRUN_STATE_PARAMETERS:
      return model.parameter_tensors();
    case PACKRUN_STATE_BUFFERS:
      return model.buffer_tensors();
    case PACKRUN_STATE_TRANSIENT:
      return model.transient_tensors();
    default:
      return {};
  }
}

template <typename Class>
inline constexpr PackrunModelTable model_table{
    sizeof(PackrunModelTable),
    [](PackrunSettings settings, const PackrunTask* task, const PackrunReply* reply, void** model) {
      return guarded(reply, [&] {
        *model =
            new ModelHandle(std::make_shared<Class>(Settings(settings, *reply), from_c(*task)));
      });
    },
    [](void* model) { delete static_cast<ModelHandle*>(model); },
    [](void* model, const PackrunReply* reply, uint32_t* traits) {
      return guarded(reply, [&] { *traits = to_c(model_of(model).traits()); });
    },
    [](void* model, uint32_t which, const PackrunReply* reply) {
      return guarded(reply, [&] { reply_with(reply, state_of(model_of(model), which)); });
    },
    [](void* model, const char* device, const PackrunReply* reply) {
      return guarded(reply, [&] { model_of(model).move_to(at::Device(device)); });
    },
    [](void* model, uint32_t training, const PackrunReply* reply) {
      return guarded(reply, [&] { model_of(model).set_training(training != 0); });
    },
    [](void* model, PackrunTensors batch, const PackrunReply* reply) {
      const BranchHost host(reply);
      return guarded(reply, [&] { reply_with(reply, model_of(model).forward(from_c(batch))); });
    },
    [](void* model, PackrunTensors outputs, PackrunTensors batch, const PackrunReply* reply) {
      return guarded(
          reply, [&] { reply_with(reply, model_of(model).loss(from_c(outputs), from_c(batch))); });
    },
    [](void* model, PackrunTensors outputs, PackrunTensors batch, const PackrunReply* reply) {
      return guarded(reply, [&] {
        reply_with(reply, model_of(model).metrics(from_c(outputs), from_c(batch)));
      });
    },
    [](void* model, const PackrunReply* reply) {
      return guarded(reply, [&] {
        for (const DenseLayer& layer : model_of(model).dense_layers()) {
          reply_with(reply, layer);
        }
      });
    },
};

}  // namespace detail
}  // namespace packrun::sdk

/// Makes `Class` this library's model. `help` is the line that `packrun plugins` shows.
#define PACKRUN_MODEL(Class, help)                       \
  PACKRUN_DETAIL_PLUGIN(Class, help, PACKRUN_KIND_MODEL, \
                        &::packrun::sdk::detail::model_table<Class>, nullptr)
