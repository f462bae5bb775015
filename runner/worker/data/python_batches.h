#pragma once

#include <memory>

#include "runner/worker/data/dataset.h"

namespace packrun::worker {

class PythonObject;

/// A batch as it was read on the host.
struct HostBatch {
  Dataset::Chunk fields;
  at::Tensor whole;  ///< kWholeBatch, if the data has such batches
};

/// One job's batches of a split that Python reads anew each time. Any thread may read.
class PythonBatches {
 public:
  /// `dataset` must outlive it.
  PythonBatches(const Dataset& dataset, Split split);
  ~PythonBatches();

  /// It depends on the arguments alone. `samples` is int64.
  HostBatch read(const at::Tensor& samples, uint64_t seed, int64_t pass) const;

 private:
  const Dataset* dataset_;
  Split split_;
  std::unique_ptr<PythonObject> reader_;
};

}  // namespace packrun::worker
