// A data set with `train` and one more split, of any name.
// It is also built on the version 1 SDK, so it uses nothing newer.
#include <ATen/ops/arange.h>
#include <packrun/dataset.h>

namespace {

using namespace packrun::sdk;

class NamedSplit : public TensorDataset {
 public:
  static Parameters declare() { return {required<std::string>("other", "the split's name")}; }

  explicit NamedSplit(const Settings& settings) {
    const at::Tensor labels = at::arange(8, at::kLong).remainder(2);
    for (const std::string& split : {std::string("train"), settings.get<std::string>("other")}) {
      add_split(split, {{"x", labels.to(at::kFloat).unsqueeze(1)}, {"y", labels}});
    }
  }
};

}  // namespace

PACKRUN_DATASET(NamedSplit, "Has a split of the name that it is given")
