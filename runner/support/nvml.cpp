#include "runner/support/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace packrun::nvml {
namespace {

// As in nvml.h, which a build without CUDA lacks.
struct Memory {
  uint64_t total = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};

struct Utilization {
  unsigned gpu = 0;
  unsigned memory = 0;
};

constexpr int kExclusiveProcessMode = 3;
constexpr unsigned kLongestText = 96;

/// Whether the library has the function, and that succeeds.
template <typename... Arguments>
bool call(const char* name, Arguments... arguments) {
  static void* const library = ::dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  void* function = library != nullptr ? ::dlsym(library, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

std::string text_from(const char* function, void* handle) {
  std::array<char, kLongestText> text{};
  return call(function, handle, text.data(), kLongestText) ? text.data() : "";
}

std::vector<Card> list_cards() {
  std::vector<Card> found;
  unsigned count = 0;
  if (!call("nvmlInit_v2") || !call("nvmlDeviceGetCount_v2", &count)) {
    return found;
  }
  for (unsigned index = 0; index < count; ++index) {
    void* handle = nullptr;
    if (!call("nvmlDeviceGetHandleByIndex_v2", index, &handle)) {
      continue;  // a cgroup hides it, from CUDA too
    }
    Memory memory;
    int mode = 0;
    unsigned mig = 0;
    unsigned pending_mig = 0;
    call("nvmlDeviceGetMemoryInfo", handle, &memory);
    call("nvmlDeviceGetComputeMode", handle, &mode);
    call("nvmlDeviceGetMigMode", handle, &mig, &pending_mig);
    found.push_back({handle, digits_of(text_from("nvmlDeviceGetUUID", handle)),
                     text_from("nvmlDeviceGetName", handle), static_cast<int64_t>(memory.total),
                     mode == kExclusiveProcessMode, mig != 0});
  }
  return found;
}

}  // namespace

const std::vector<Card>& cards() {
  static const std::vector<Card> all = list_cards();
  return all;
}

const Card* find_card(const std::string& uuid) {
  const auto found = std::ranges::find(cards(), uuid, &Card::uuid);
  return found != cards().end() && !found->has_mig ? &*found : nullptr;
}

std::optional<Reading> read(const Card& card) {
  Memory memory;
  if (!call("nvmlDeviceGetMemoryInfo", card.handle, &memory)) {
    return std::nullopt;
  }
  Reading reading{static_cast<int64_t>(memory.used)};
  if (Utilization rates; call("nvmlDeviceGetUtilizationRates", card.handle, &rates)) {
    reading.busy = rates.gpu / 100.0;
  }
  return reading;
}

std::string digits_of(std::string uuid) {
  uuid.erase(0, uuid.find('-') + 1);
  std::erase(uuid, '-');
  return uuid;
}

}  // namespace packrun::nvml
