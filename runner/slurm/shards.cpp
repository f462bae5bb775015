#include "runner/slurm/shards.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "runner/slurm/tool.h"
#include "runner/support/environment.h"

namespace packrun::slurm {

std::optional<double> shards_per_gpu(const std::string& gres) {
  double gpus = 0;
  double shards = 0;
  std::istringstream list(gres);
  for (std::string item; std::getline(list, item, ',');) {
    item.resize(std::min(item.find('('), item.size()));
    const double count = std::strtod(item.substr(item.rfind(':') + 1).c_str(), nullptr);
    gpus += item.starts_with("gpu:") ? count : 0;
    shards += item.starts_with("shard:") ? count : 0;
  }
  return gpus > 0 && shards > 0 ? std::optional(shards / gpus) : std::nullopt;
}

double share_of_each_gpu(size_t gpus) {
  const auto shards = static_cast<double>(number_variable("SLURM_SHARDS_ON_NODE"));
  if (shards <= 0 || gpus == 0) {
    return 1;
  }
  const std::string resources = run_tool({"sinfo", "--noheader", "--format=%G",
                                          "--nodes=" + text_variable("SLURMD_NODENAME")},
                                         std::chrono::seconds(20))
                                    .output;
  const std::optional<double> whole = shards_per_gpu(resources.substr(0, resources.find('\n')));
  return whole ? std::min(1.0, shards / static_cast<double>(gpus) / *whole) : 1;
}

}  // namespace packrun::slurm
