// Datasets in the format of MNIST.
#include "formats/arrays/idx.h"

#include "formats/mapped_file.h"
#include "plugins/datasets/array_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

class Idx : public ArrayDataset<StoredSource> {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      parameters.push_back(optional<File>(split + ".x", "an idx file of inputs; may be gzip"));
      parameters.push_back(optional<File>(split + ".y", "an idx file of targets; may be gzip"));
    }
    return parameters;
  }

  explicit Idx(const Settings& settings)
      : ArrayDataset(settings, "{x: FILE, y: FILE}",
                     [](const auto& /*split*/, const auto& field, const auto& path) {
                       return open(path, field == "x");
                     }) {}

 private:
  static StoredSource open(const std::string& path, bool is_input) {
    StoredArray array = parse_file(path, parse_idx);
    if (is_input && array.shape.size() == 3) {
      array.shape.insert(array.shape.begin() + 1, 1);  // grey images get their one channel
    }
    return {std::move(array), path};
  }
};

}  // namespace

PACKRUN_DATASET(Idx, "Arrays in the idx format of MNIST, which may be gzip")
