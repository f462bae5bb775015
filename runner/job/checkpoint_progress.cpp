#include "runner/job/checkpoint_progress.h"

#include <nlohmann/json.hpp>

#include "formats/weights/safetensors.h"

namespace packrun {

CheckpointProgress read_checkpoint_progress(const std::filesystem::path& path) {
  try {
    bool is_this_version = false;
    CheckpointProgress progress;
    for (const auto& [name, array] : formats::read_safetensors(path)) {
      if (name == "version" && array.type == formats::ElementType::int64 && array.shape.empty()) {
        is_this_version = *reinterpret_cast<const int64_t*>(array.data) == kCheckpointVersion;
      }
      if (name == "bookmark" && array.type == formats::ElementType::uint8) {
        const auto* bytes = reinterpret_cast<const uint8_t*>(array.data);
        const auto header = nlohmann::json::from_cbor(bytes, bytes + array.shape.at(0));
        progress = {header.value("device_model", ""), header.value("fraction", 0.0),
                    header.value("plan", "").find("compiled") != std::string::npos};
      }
    }
    return is_this_version ? progress : CheckpointProgress{};
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace packrun
