#include "formats/weights/adapters.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

namespace packrun::formats {
namespace {

// How the attributes start that hold a dictionary by the adapter's name, as "lora_A" does.
constexpr std::array<std::string_view, 12> kAdapterAttributes{
    ".lora_", ".ia3_",  ".hada_",      ".lokr_",      ".oft_",  ".boft_",
    ".hra_",  ".vera_", ".fourierft_", ".ln_tuning_", ".miss_", ".trainable_tokens_"};

/// That of the model's adapter, or "default" if that is one of several. Empty if it has none.
std::string adapter_of(const std::vector<WantedTensor>& model) {
  std::set<std::string> found;
  for (const WantedTensor& tensor : model) {
    for (const std::string_view attribute : kAdapterAttributes) {
      const size_t start = tensor.name.rfind(attribute);
      const size_t dot = start == std::string::npos ? start : tensor.name.find('.', start + 1);
      if (dot != std::string::npos) {
        found.insert(tensor.name.substr(dot + 1, tensor.name.find('.', dot + 1) - dot - 1));
      }
    }
  }
  found.erase("weight");  // of a LoRA that is not peft's
  found.erase("bias");
  return found.contains("default") ? "default" : found.size() == 1 ? *found.begin() : "";
}

/// What peft calls a tensor of the adapter; empty for any other.
std::string without_adapter(std::string name, const std::string& adapter) {
  name += '.';
  const std::string part = "." + adapter + ".";
  for (const std::string& removed : {".modules_to_save" + part, part}) {
    if (const size_t start = name.rfind(removed); start != std::string::npos) {
      name.replace(start, removed.size(), ".").pop_back();
      return name.ends_with("lora_magnitude_vector.weight") ? name.substr(0, name.rfind('.'))
                                                            : name;
    }
  }
  return "";
}

}  // namespace

std::vector<std::string> names_in_adapter_file(const std::vector<StateDict>& dicts,
                                               const std::vector<WantedTensor>& model) {
  const std::string adapter = adapter_of(model);
  if (adapter.empty()) {
    return {};
  }
  std::set<std::string_view> endings;
  for (const StateDict& dict : dicts) {
    for (const SavedTensor& tensor : dict.tensors) {
      for (size_t start = 0; endings.insert(std::string_view(tensor.name).substr(start)).second;) {
        start = tensor.name.find('.', start) + 1;  // which is 0 again after the last part
      }
    }
  }
  std::vector<std::string> names;
  bool is_of_adapter = false;
  for (const WantedTensor& tensor : model) {
    // The model may be an attribute of another module.
    const size_t root = tensor.name.find("base_model.");
    const std::string own = tensor.name.substr(root == std::string::npos ? 0 : root);
    const std::string saved = without_adapter(own, adapter);
    is_of_adapter = is_of_adapter || endings.contains(saved);
    // Such a file may also hold biases and embeddings.
    names.push_back(!saved.empty() ? saved : endings.contains(own) ? own : "");
  }
  return is_of_adapter ? names : std::vector<std::string>();
}

}  // namespace packrun::formats
