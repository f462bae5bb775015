// Stands in for NVIDIA's management library, with $FAKE_NVML_GPUS cards of 80 GiB. A process uses
// one by writing "GPU GIB PERCENT" to a file in the folder $FAKE_NVML that is named by its id. The
// file `mode` there may hold a compute mode.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace {

namespace fs = std::filesystem;

constexpr uint64_t kCardBytes = uint64_t{80} << 30;

struct Use {
  uint64_t bytes = 0;
  unsigned percent = 0;
};

const char* variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

Use use_of(uintptr_t card) {
  Use sum;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(variable("FAKE_NVML"), ignored)) {
    uintptr_t gpu = 0;
    uint64_t gibibytes = 0;
    unsigned percent = 0;
    if (fs::exists("/proc" / file.filename(), ignored) &&
        std::ifstream(file) >> gpu >> gibibytes >> percent && gpu == card) {
      sum.bytes += gibibytes << 30;
      sum.percent += percent;
    }
  }
  return sum;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): they are NVML's names
extern "C" {

int nvmlInit_v2() {
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(std::strtoul(variable("FAKE_NVML_GPUS"), nullptr, 10));
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* card) {
  *card = index;
  return 0;
}

int nvmlDeviceGetUUID(uintptr_t card, char* text, unsigned size) {
  return std::snprintf(text, size, "GPU-%u", static_cast<unsigned>(card)) < 0 ? 1 : 0;
}

int nvmlDeviceGetName(uintptr_t /*card*/, char* text, unsigned size) {
  return std::snprintf(text, size, "Fake GPU") < 0 ? 1 : 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t card, uint64_t* total_free_used) {
  total_free_used[0] = kCardBytes;
  total_free_used[2] = std::min(use_of(card).bytes, kCardBytes);
  total_free_used[1] = kCardBytes - total_free_used[2];
  return 0;
}

int nvmlDeviceGetUtilizationRates(uintptr_t card, unsigned* gpu_and_memory) {
  gpu_and_memory[0] = std::min(use_of(card).percent, 100U);
  return 0;
}

int nvmlDeviceGetComputeMode(uintptr_t /*card*/, int* mode) {
  *mode = 0;
  std::ifstream(fs::path(variable("FAKE_NVML")) / "mode") >> *mode;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
