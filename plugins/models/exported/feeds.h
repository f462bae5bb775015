// Whether a program takes a dataset's batches, and how to hand them over.
#pragma once

#include <packrun/task.h>

#include "plugins/models/exported/program.h"

namespace packrun::exported {

/// Where one of a program's inputs comes from.
struct Feed {
  std::string field;
  /// The shape to give the field, with -1 for the batch. Empty unless axes of size 1 come or go.
  std::vector<int64_t> shape;
};

struct Fit {
  std::vector<Feed> feeds;   ///< one for each input
  bool fixed_batch = false;  ///< whether a batch of 2 would be refused
  std::string loss;          ///< the output that is surely the model's own loss, if any is
};

/// Throws, with the remedy, if some batch of the task does not fit the program.
Fit fit_to_task(const Program& program, const sdk::Task& task);

}  // namespace packrun::exported
