// A dataset with two inputs, whose samples are a formula that the tests repeat in Python.
// It is also built on the version 1 SDK, so it uses nothing newer.
#include <ATen/ops/arange.h>
#include <packrun/dataset.h>

namespace {

using namespace packrun::sdk;

constexpr int64_t kFeatures = 4;
constexpr int64_t kGroups = 3;
constexpr int64_t kFirstTestSample = 1000;

class TwoInputs : public Dataset {
 public:
  static Parameters declare() {
    return {required<int64_t>("train", "number of training samples").at_least(1),
            parameter<int64_t>("test", 0, "number of test samples").at_least(0)};
  }

  explicit TwoInputs(const Settings& settings)
      : counts_{{"train", settings.get<int64_t>("train")},
                {"val", 0},
                {"test", settings.get<int64_t>("test")}} {}

  int64_t sample_count(const std::string& split) const override { return counts_.at(split); }

  Tensors read(const std::string& split, const at::Tensor& indices) const override {
    const at::Tensor ids = indices.add(split == "test" ? kFirstTestSample : 0);
    const at::Tensor x = ids.to(at::kDouble).outer(at::arange(1, kFeatures + 1, at::kDouble)).sin();
    const at::Tensor group = ids.remainder(kGroups);
    return {{"x", x}, {"group", group}, {"y", x.sum(1).add(group)}};
  }

 private:
  std::map<std::string, int64_t> counts_;
};

}  // namespace

PACKRUN_DATASET(TwoInputs, "Waves, shifted by the group of each sample")
