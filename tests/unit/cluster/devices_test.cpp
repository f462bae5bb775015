#include "runner/cluster/devices.h"

#include <doctest/doctest.h>

namespace packrun::test {
namespace {

RankHello rank_with(int leader, std::vector<int> cpus, const std::vector<std::string>& uuids = {}) {
  RankHello hello{"node", leader, std::move(cpus), 1000};
  for (const std::string& uuid : uuids) {
    hello.description.gpus.push_back(
        {static_cast<int>(hello.description.gpus.size()), uuid, {"G"}});
  }
  return hello;
}

/// Such as "0:cuda:1 0:cpu*3": the rank, the device, and a CPU's cores.
std::string owners(const std::vector<RankHello>& ranks) {
  std::string text;
  for (const OwnedDevice& device : assign_devices(ranks)) {
    text += (text.empty() ? "" : " ") + std::to_string(device.rank) + ":" + device.name();
    text += device.gpu == kCpu ? "*" + std::to_string(device.spec.cores) : "";
  }
  return text;
}

}  // namespace

TEST_CASE("one rank owns all that it sees, less a core for each GPU") {
  const std::vector ranks{rank_with(0, {0, 1, 2, 3, 4}, {"a", "b"})};
  CHECK(owners(ranks) == "0:cuda:0 0:cuda:1 0:cpu*3");
  CHECK(describe_devices(assign_devices(ranks)) == "2 x G and 3 CPU cores");
}

TEST_CASE("ranks that see the same GPUs divide them") {
  const RankHello rank = rank_with(0, {0, 1, 2}, {"a", "b"});
  CHECK(owners({rank, rank, rank}) == "0:cuda:0 0:cpu*1 1:cuda:1 1:cpu*1 2:cpu*1");
}

TEST_CASE("two ranks may both call their own GPU 0") {
  CHECK(owners({rank_with(0, {0}, {"a"}), rank_with(0, {1}, {"b"})}) ==
        "0:cuda:0 0:cpu*1 1:cuda:0 1:cpu*1");
}

TEST_CASE("a rank that sees one GPU gets it") {
  CHECK(owners({rank_with(0, {0}, {"a", "b"}), rank_with(0, {1}, {"b"})}) ==
        "0:cuda:0 0:cpu*1 1:cuda:0 1:cpu*1");
}

TEST_CASE("cores are divided within a host, up to each rank's limit") {
  RankHello limited = rank_with(2, {0, 1, 2, 3});
  limited.cpu_limit = 3;
  CHECK(owners({rank_with(0, {0, 1, 2, 3}), rank_with(0, {0, 1, 2, 3}), limited}) ==
        "0:cpu*2 1:cpu*2 2:cpu*3");
}

}  // namespace packrun::test
