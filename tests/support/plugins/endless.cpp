// A data set of any size that holds nothing: each sample is made from its index.
#include <packrun/dataset.h>

#include <iostream>

namespace {

using namespace packrun::sdk;

class Endless : public Dataset {
 public:
  static Parameters declare() {
    return {required<int64_t>("samples", "in each split"),
            parameter<int64_t>("width", 4, "numbers in a sample")};
  }

  explicit Endless(const Settings& settings)
      : samples_(settings.get<int64_t>("samples")), width_(settings.get<int64_t>("width")) {
    std::cout << "opened " << samples_ << '\n';
  }

  int64_t sample_count(const std::string& split) const override {
    return split == "val" ? 0 : samples_;
  }

  Tensors read(const std::string& /*split*/, const at::Tensor& indices) const override {
    const at::Tensor labels = indices.remainder(2);
    return {{"x", labels.to(at::kFloat).sub(0.5).unsqueeze(1).expand({-1, width_})}, {"y", labels}};
  }

 private:
  int64_t samples_;
  int64_t width_;
};

}  // namespace

PACKRUN_DATASET(Endless, "Makes samples from their indices")
