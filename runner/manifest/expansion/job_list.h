#pragma once

#include <vector>

#include "runner/job/dependency.h"
#include "runner/manifest/expansion/job_maker.h"

namespace packrun::manifest {

struct JobList {
  std::vector<Job> jobs;
  std::vector<Dependency> dependencies;
  Selections selections;
};

/// The jobs that have no errors, once each. The jobs of an entry share one base of settings.
JobList list_jobs(const Outline& outline, const Resolver& resolver, JobMaker& maker,
                  DiagnosticSink& diagnostics);

}  // namespace packrun::manifest
