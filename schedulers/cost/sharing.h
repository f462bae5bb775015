// What a running job has in common with others of its worker.
#pragma once

#include <cstdint>
#include <vector>

namespace packrun {

/// A part of a profile's memory that is there once for all the jobs which give its key.
struct SharedBytes {
  uint64_t key = 0;
  int64_t bytes = 0;

  bool operator==(const SharedBytes&) const = default;
};

struct Sharing {
  std::vector<SharedBytes> memory;
  bool has_pass = false;  ///< its trunk's features can serve other jobs with its batches

  bool operator==(const Sharing&) const = default;
};

}  // namespace packrun
