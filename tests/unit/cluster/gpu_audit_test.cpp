#include "runner/cluster/gpu_audit.h"

#include <doctest/doctest.h>

#include "runner/cluster/devices.h"

namespace packrun::test {
namespace {

RankHello rank_seeing(const std::vector<std::string>& uuids, const std::string& variable,
                      int allocated = 0, int leader = 0) {
  RankHello hello{"node", leader, {0, 1, 2, 3}, 4};
  for (const std::string& uuid : uuids) {
    hello.description.gpus.push_back(
        {static_cast<int>(hello.description.gpus.size()), uuid, {"G"}});
  }
  hello.visible_devices = variable;
  hello.allocated_gpus = allocated;
  return hello;
}

/// Such as "error: ..." for each finding.
std::string audited(const std::vector<RankHello>& ranks, const GpuRequest& request = {}) {
  std::string text;
  for (const SettingIssue& finding : audit_gpus(ranks, request)) {
    text += (finding.is_error ? "error: " : "warning: ") + finding.message;
  }
  return text;
}

}  // namespace

TEST_CASE("every form of CUDA_VISIBLE_DEVICES") {
  for (const char* none : {"", " ", "-1", "NoDevFiles", "none", ",0"}) {
    CHECK(named_gpus(none).empty());
    CHECK(audited({rank_seeing({}, none)}) == "");
  }
  for (const char* two : {"2,3", "2, 3", "2,3,", "2,3,-1,4", "GPU-8f,GPU-a0", "MIG-1,MIG-2"}) {
    CHECK(named_gpus(two).size() == 2);
    CHECK(audited({rank_seeing({"a", "b"}, two, 2)}) == "");
    CHECK(audited({rank_seeing({}, two)}).starts_with("error: CUDA_VISIBLE_DEVICES="));
  }
}

TEST_CASE("GPUs that Slurm gave must be usable, unless the user chose among them") {
  CHECK(audited({rank_seeing({}, "", 1)}).starts_with("error: Slurm gave this job 1 GPU on node"));
  CHECK(audited({rank_seeing({"a"}, "0,1", 2)}) ==
        "error: Slurm gave this job 2 GPUs on node, but only 1 can be used");
  CHECK(audited({rank_seeing({"a"}, "0", 2)}).starts_with("warning:"));
  CHECK(audited({rank_seeing({"a"}, "0", 1), rank_seeing({}, "0", 1, 1)}).starts_with("error:"));
  CHECK(audited({rank_seeing({}, "")}, {.any = true}).starts_with("error: this Slurm job has"));
}

TEST_CASE("the ranks of a host count together") {
  CHECK(audited({rank_seeing({"a"}, "0", 2), rank_seeing({"b"}, "0", 2), rank_seeing({}, "", 2)}) ==
        "");
}

TEST_CASE("MIG slices of one card are separate GPUs") {
  const std::vector ranks{rank_seeing({"a"}, "MIG-1", 2), rank_seeing({"a"}, "MIG-2", 2)};
  CHECK(audited(ranks) == "");
  CHECK(describe_devices(assign_devices(ranks)).starts_with("2 x G"));
}

}  // namespace packrun::test
