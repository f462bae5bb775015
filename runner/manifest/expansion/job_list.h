#pragma once

#include <vector>

#include "runner/job/dependency.h"
#include "runner/job/job.h"
#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/expansion/selections.h"

namespace packrun::manifest {

struct JobList {
  struct Origin {
    const Entry* entry;
    size_t point;
  };

  std::vector<Job> jobs;
  std::vector<Origin> origins;  ///< of each job
  std::vector<Dependency> dependencies;
  Selections contests;
};

/// The jobs that have no errors, once each. The jobs of an entry share one base of settings.
JobList list_jobs(const Outline& outline, Resolver& resolver, DiagnosticSink& reporter);

}  // namespace packrun::manifest
