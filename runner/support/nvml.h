// What NVIDIA's management library says of GPUs. It is loaded when it is first asked, and takes no
// CUDA context.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace packrun::nvml {

struct Card {
  void* handle = nullptr;
  std::string uuid;  ///< its hexadecimal digits alone
  std::string name;
  int64_t memory_bytes = 0;
  bool is_exclusive = false;  ///< its compute mode admits one process
  bool has_mig = false;
};

/// Of the whole card, whoever uses it.
struct Reading {
  int64_t used_bytes = 0;
  std::optional<double> busy;  ///< the share of the last fraction of a second in which a kernel ran
};

/// Those that this process may use, by their bus. None if there is no driver.
const std::vector<Card>& cards();

/// Null if there is no such card, or it is cut into MIG slices.
const Card* find_card(const std::string& uuid);

std::optional<Reading> read(const Card& card);

/// Of such as "GPU-8932f937-d72c".
std::string digits_of(std::string uuid);

}  // namespace packrun::nvml
