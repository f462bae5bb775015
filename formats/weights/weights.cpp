#include "formats/weights/weights.h"

#include "formats/content.h"
#include "formats/mapped_file.h"
#include "formats/weights/omissions.h"
#include "formats/weights/safetensors.h"
#include "formats/weights/state_dict.h"
#include "formats/weights/torch_save.h"

namespace packrun::formats {

std::vector<std::optional<Array>> parse_weights(const Bytes& file, const Wanted& wanted,
                                                Checksums checksums) {
  // safetensors comes first, since the length that it starts with can look like a pickle.
  if (is_safetensors(file)) {
    std::vector<UnreadableTensor> unreadable;
    const std::vector<NamedArray> tensors = parse_readable_tensors(file, unreadable);
    if (checksums == Checksums::verify) {
      verify_safetensors(file, tensors);
    }
    std::vector<StateDict> dicts(1);
    for (const NamedArray& tensor : tensors) {
      dicts[0].tensors.push_back({tensor.name, tensor.array.shape, [&] { return tensor.array; }});
    }
    for (const auto& [name, fault] : unreadable) {
      dicts[0].tensors.push_back({.name = name, .fault = fault});
    }
    std::vector<std::string> names;
    if (const std::optional<Omissions> omissions = parse_omissions(file)) {
      for (const WantedTensor& tensor : wanted.tensors) {
        names.push_back(omissions->checksums.contains(tensor.name) ? "" : tensor.name);
      }
    }
    return fit_weights(dicts, wanted, std::move(names));
  }
  if (may_be_torch_save(file)) {
    return parse_torch_save(file, wanted, checksums);
  }
  throw_wrong_content(file, "a safetensors or torch.save file");
}

std::vector<std::optional<Array>> read_weights(const std::filesystem::path& path,
                                               const Wanted& wanted, Checksums checksums) {
  return parse_file(path,
                    [&](const Bytes& file) { return parse_weights(file, wanted, checksums); });
}

}  // namespace packrun::formats
