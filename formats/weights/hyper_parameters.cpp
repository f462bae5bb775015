#include "formats/weights/hyper_parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "formats/mapped_file.h"
#include "formats/weights/name_patterns.h"
#include "formats/weights/safetensors.h"
#include "formats/weights/torch_save.h"

namespace packrun::formats {
namespace {

/// Whether any pattern matches whole words of a name, as "lr" does "head.base_lr" and "baseLr".
bool has_words(std::string_view name, const NamePatterns& patterns) {
  std::string words = "_";
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && std::islower(words.back()) != 0) {
      words += '_';
    }
    words += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '_';
  }
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches("*_" + pattern + "_*", words + "_");
  });
}

/// Whether a name is of something that only steers training, or says where it ran.
bool only_steers_training(std::string_view name) {
  // clang-format off
  static const NamePatterns patterns{
      "lr", "lrs", "learning_rate", "seed", "random_state", "weight_decay", "wd", "momentum",
      "betas", "beta[12]", "nesterov", "adam", "adamw", "sgd", "opt", "optim", "optimi[sz]er",
      "scheduler", "sched", "warmup", "warm_up", "epoch", "epochs", "patience", "max_steps",
      "total_steps", "train*_steps", "max_iters", "batch_size", "batchsize", "bs", "workers",
      "grad", "gradient", "dropout", "drop_rate", "drop_prob", "drop_path", "label_smoothing",
      "mixup", "cutmix", "augment", "augmentation", "fold", "dir", "log", "logger", "wandb",
      "run", "experiment", "exp_name", "trial", "data_path", "data_root", "ckpt", "checkpoint",
      "resume", "device", "devices", "gpus", "trainer", "pretrained", "freeze", "instantiator"};
  // clang-format on
  static const NamePatterns exceptions{"log_softmax", "log_transform", "log_scale", "log_input*",
                                       "log_target*"};
  return has_words(name, patterns) && !has_words(name, exceptions);
}

/// Whether a name is of a choice that the shapes of the weights may not show.
bool describes_architecture(std::string_view name) {
  // clang-format off
  static const NamePatterns patterns{
      "act", "activation", "nonlinearity", "norm", "head", "heads", "nhead", "nheads", "pool",
      "pooling", "stride", "dilation", "padding", "causal", "residual", "arch", "architecture"};
  // clang-format on
  return has_words(name, patterns);
}

/// Protocol 2 writes bytes as the UTF-8 of their reading in Latin-1.
std::string latin1_bytes(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    const bool is_pair = lead >= 0xc2 && i + 1 < text.size();
    bytes += is_pair ? static_cast<char>((lead << 6U) | (text[++i] & 0x3f)) : text[i];
  }
  return bytes;
}

/// The values that a call of Python's or NumPy's own wraps, without what differs between the
/// protocols. Absent for any other object.
std::optional<std::vector<pickle::Value>> wrapped_values(const pickle::Object& call) {
  if (call.kind != pickle::Object::Kind::call || call.arguments == nullptr) {
    return std::nullopt;
  }
  const std::vector<pickle::Value>& arguments = call.arguments->items;
  if (call.module == "builtins" || call.module == "__builtin__") {
    return arguments;
  }
  if (!call.module.starts_with("numpy") || arguments.empty()) {
    return std::nullopt;
  }
  if (call.name == "_reconstruct" && call.state != nullptr && !call.state->items.empty()) {
    return std::vector{call.state->items.back()};
  }
  return std::vector{call.name == "scalar" ? arguments.back() : arguments.front()};
}

/// Turns a pickled value into an entry for each of its leaves.
class Flattener {
 public:
  HyperParameters flatten(const pickle::Value& value) && {
    add(value, "");
    return std::move(leaves_);
  }

 private:
  static constexpr size_t kMaxDepth = 32;
  static constexpr size_t kMaxNameLength = 256;
  // A pickle can use one object many times, so its size does not bound the work.
  static constexpr size_t kMaxBytes = size_t{32} << 20U;

  void add(const pickle::Value& value, const std::string& name) {
    const pickle::Object* object = pickle::object_in(value);
    if (object == nullptr) {
      append(name, scalar_text(value));
    } else {
      add_object(object, name);
    }
  }

  static std::string scalar_text(const pickle::Value& value) {
    return std::visit(
        []<typename Type>(const Type& scalar) -> std::string {
          if constexpr (std::is_arithmetic_v<Type> || std::is_same_v<Type, std::string_view>) {
            return fmt::format("{}", scalar);
          } else {
            return "None";
          }
        },
        value);
  }

  void append(const std::string& name, const std::string& text) {
    spend(text.size());
    std::string& leaf = leaves_[name];
    leaf += (leaf.empty() ? "" : ", ") + text;
  }

  void spend(size_t bytes) {
    spent_ += bytes + 1;
    if (spent_ > kMaxBytes) {
      throw FormatError("its hyper-parameters hold too many objects. Save the state dict alone");
    }
  }

  void add_object(const pickle::Object* object, const std::string& name) {
    spend(name.size());
    if (object == nullptr || object->kind == pickle::Object::Kind::persistent_id ||
        open_.size() >= kMaxDepth || !open_.insert(object).second) {
      return;
    }
    if (object->module == "_codecs" && object->arguments != nullptr &&
        !object->arguments->items.empty()) {
      append(name, latin1_bytes(scalar_text(object->arguments->items.front())));
    } else if (const auto wrapped = wrapped_values(*object)) {
      add_all(*wrapped, name);
    } else {
      add_parts(*object, name);
    }
    open_.erase(object);
  }

  void add_all(const std::vector<pickle::Value>& values, const std::string& name) {
    for (const pickle::Value& value : values) {
      add(value, name);
    }
  }

  void add_parts(const pickle::Object& object, const std::string& name) {
    if (!object.name.empty() && !name.empty()) {
      append(name, std::string(object.name));
    }
    add_object(object.arguments, name);
    add_object(object.state, name);
    add_all(object.items, name);
    for (size_t i = 0; i < object.entries.size(); i += 2) {
      add_member(scalar_text(object.entries[i]), object.entries[i + 1], name);
    }
  }

  void add_member(const std::string& key, const pickle::Value& value, const std::string& parent) {
    spend(key.size());
    // The bookkeeping of OmegaConf and of a torch.nn.Module.
    if (key == "_content" || key == "_val" || key == "_modules") {
      add(value, parent);
    } else if (key != "_parent" && key != "_metadata" && key != "_flags_cache" &&
               key != "training" && key != "_parameters" && key != "_buffers" &&
               key != "_non_persistent_buffers_set") {
      add(value, (parent.empty() ? key : parent + "." + key).substr(0, kMaxNameLength));
    }
  }

  HyperParameters leaves_;
  std::set<const pickle::Object*> open_;
  size_t spent_ = 0;
};

std::optional<HyperParameters> find_hyper_parameters(const pickle::Value& root) {
  // Lightning records the model's arguments. A script's own record holds all its options.
  static const std::set<std::string, std::less<>> of_model{"hyper_parameters", "hparams"};
  static const std::set<std::string, std::less<>> of_script{
      "args", "config", "cfg", "opt", "model_args", "model_config", "arch"};
  const pickle::Object* checkpoint = pickle::object_in(root);
  std::optional<HyperParameters> found;
  for (size_t i = 0; checkpoint != nullptr && i < checkpoint->entries.size(); i += 2) {
    const auto* key = std::get_if<std::string_view>(&checkpoint->entries[i]);
    if (key == nullptr || !(of_model.contains(*key) || of_script.contains(*key))) {
      continue;
    }
    HyperParameters& kept = found ? *found : found.emplace();
    for (auto& [leaf, text] : Flattener().flatten(checkpoint->entries[i + 1])) {
      const std::string name = leaf.empty() ? std::string(*key) : leaf;
      if (!only_steers_training(name) &&
          (of_model.contains(*key) || describes_architecture(name))) {
        kept[name] = std::move(text);
      }
    }
  }
  return found;
}

}  // namespace

std::optional<HyperParameters> read_hyper_parameters(const std::filesystem::path& path) {
  std::optional<HyperParameters> found;
  parse_file(path, [&](const Bytes& file) {
    if (!is_safetensors(file) && may_be_torch_save(file)) {
      read_saved_object(file,
                        [&](const pickle::Value& root) { found = find_hyper_parameters(root); });
    }
  });
  return found;
}

}  // namespace packrun::formats
