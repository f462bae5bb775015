#include "runner/worker/plugin_host/kept_draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/normal_native.h>
#include <ATen/ops/uniform_native.h>

#include <bit>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "runner/worker/device/generators.h"
#include "runner/worker/device/operator_replacement.h"

namespace packrun::worker {
namespace {

// Fewer are drawn sooner than they are looked up.
constexpr int64_t kLeastKeptNumbers = 1 << 14;
constexpr size_t kMostKeptDrawBytes = size_t{256} << 20;
// So that a sweep whose seeds change fastest gains too.
constexpr int64_t kRememberedBuilds = 8;

struct Draw {
  int64_t last_build = 0;
  std::string numbers = {};  ///< kept only once it has been repeated
  std::string next_state = {};
};

struct KeptDraws {
  std::mutex mutex;
  std::unordered_map<std::string, Draw> by_key;
  size_t bytes = 0;
  int64_t builds = 0;
};

KeptDraws& kept_draws() {
  static KeptDraws draws;
  return draws;
}

thread_local bool is_building = false;

using Fill = at::Tensor& (*)(at::Tensor&, double, double, std::optional<at::Generator>);

template <Fill fill>
at::Tensor& fill_or_copy(at::Tensor& tensor, double first, double second,
                         std::optional<at::Generator> given) {
  if (!is_building || tensor.numel() < kLeastKeptNumbers || !tensor.is_contiguous() ||
      (given && given->defined())) {
    return fill(tensor, first, second, std::move(given));
  }
  KeptDraws& kept = kept_draws();
  const std::scoped_lock lock(kept.mutex);
  const auto [entry, is_new] = kept.by_key.try_emplace(
      c10::str(reinterpret_cast<uintptr_t>(fill), ";", std::bit_cast<uint64_t>(first), ";",
               std::bit_cast<uint64_t>(second), tensor.scalar_type(), tensor.sizes(),
               cpu_generator_state()));
  Draw& draw = entry->second;
  draw.last_build = kept.builds;
  if (!draw.numbers.empty()) {
    std::memcpy(tensor.data_ptr(), draw.numbers.data(), draw.numbers.size());
    set_cpu_generator_state(draw.next_state);
    return tensor;
  }
  fill(tensor, first, second, std::nullopt);
  if (!is_new && kept.bytes + tensor.nbytes() <= kMostKeptDrawBytes) {
    draw.next_state = cpu_generator_state();
    draw.numbers.assign(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
    kept.bytes += draw.numbers.size();
  }
  return tensor;
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  replace_operator(library, "normal_", fill_or_copy<at::native::normal_>);
  replace_operator(library, "uniform_", fill_or_copy<at::native::uniform_>);
}

}  // namespace

KeptDrawsScope::KeptDrawsScope() {
  is_building = true;
}

KeptDrawsScope::~KeptDrawsScope() {
  is_building = false;
  KeptDraws& kept = kept_draws();
  const std::scoped_lock lock(kept.mutex);
  ++kept.builds;
  std::erase_if(kept.by_key, [&](const auto& entry) {
    const bool is_old = entry.second.last_build + kRememberedBuilds < kept.builds;
    kept.bytes -= is_old ? entry.second.numbers.size() : 0;
    return is_old;
  });
}

}  // namespace packrun::worker
