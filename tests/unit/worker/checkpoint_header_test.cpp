#include <doctest/doctest.h>

#include <string>

#include "runner/worker/state/checkpoint_file.h"

namespace packrun::worker {

TEST_CASE("a checkpoint's plan ends with the method of its steps, unless that is autograd") {
  for (const std::string batches :
       {"90,32,9;;;", "90,32,9;10,10,3;20,20,1;", ";;20,20,1;predictions"}) {
    const CheckpointHeader plain{.plan = batches};
    CHECK(std::string(plain.batches()) == batches);
    CHECK(plain.method().empty());

    const CheckpointHeader fused{.plan = batches + ";fused"};
    CHECK(std::string(fused.batches()) == batches);
    CHECK(std::string(fused.method()) == std::string(kFusedMethod));
  }
}

}  // namespace packrun::worker
