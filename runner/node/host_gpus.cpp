#include "runner/node/host_gpus.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "runner/support/nvml.h"

namespace packrun {

std::vector<std::string> named_gpus(const std::string& visible_devices) {
  std::vector<std::string> names;
  std::istringstream list(visible_devices);
  for (std::string name; std::getline(list >> std::ws, name, ',');) {
    const bool is_index = std::isdigit(static_cast<unsigned char>(name[0])) != 0;
    if (!is_index && !name.starts_with("GPU-") && !name.starts_with("MIG-")) {
      break;
    }
    names.push_back(name);
  }
  return names;
}

std::optional<HostDescription> describe_host_without_worker() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<std::string> names = named_gpus(visible != nullptr ? visible : "");
  HostDescription host{.why_no_gpu = "CUDA_VISIBLE_DEVICES names no GPU"};
  if (visible != nullptr && names.empty()) {
    return host;
  }
  const std::vector<nvml::Card>& cards = nvml::cards();
  if (cards.empty()) {
    // The worker then knows best what is wrong with the GPUs that were promised.
    host.why_no_gpu = "no NVIDIA driver answers";
    return names.empty() ? std::optional(host) : std::nullopt;
  }
  if (std::ranges::any_of(cards, [&](const nvml::Card& card) {
        return card.has_mig || card.name != cards.front().name;
      })) {
    return std::nullopt;
  }
  for (size_t index = 0; visible == nullptr && index < cards.size(); ++index) {
    names.push_back(std::to_string(index));
  }
  for (const std::string& name : names) {
    const auto card = std::ranges::find_if(cards, [&](const nvml::Card& each) {
      return name.starts_with("GPU-") ? each.uuid.starts_with(nvml::digits_of(name))
                                      : name == std::to_string(&each - cards.data());
    });
    if (card == cards.end()) {
      return std::nullopt;
    }
    // To processes that take turns, a GPU is one piece.
    host.gpus.push_back({static_cast<int>(host.gpus.size()),
                         card->uuid,
                         {card->name, card->memory_bytes, 1, 1, 1, 1, 1}});
  }
  return host;
}

void add_gpu_states(HostDescription& host) {
  for (Gpu& gpu : host.gpus) {
    if (const nvml::Card* card = nvml::find_card(gpu.uuid)) {
      gpu.is_exclusive = gpu.is_exclusive || card->is_exclusive;
      gpu.taken_bytes = nvml::read(*card).value_or(nvml::Reading{}).used_bytes;
    }
  }
}

}  // namespace packrun
