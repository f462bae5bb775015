#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <vector>

#include "formats/weights/safetensors.h"
#include "runner/record/run_reader.h"
#include "runner/record/run_store.h"
#include "runner/record/tables.h"
#include "runner/support/files.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {

using Texts = std::vector<std::string>;
using Indices = std::vector<size_t>;

inline Job make_job(const std::string& id, Settings::Entries own = {}) {
  static const auto base = std::make_shared<const Settings::Entries>(Settings::Entries{
      {"task", {"train"}}, {"optimizer.lr", {0.001}}, {"save.weights", {"none"}}});
  return {id, "fit", Settings(std::move(own), base)};
}

inline JobOutcome done(double loss) {
  return {JobState::done, "", 1.5, 10, {{"test_loss", loss}}};
}

inline JobOutcome failed(std::string error) {
  return {JobState::failed, std::move(error)};
}

inline void run_job(RunStore& store, const std::string& id, const JobOutcome& outcome) {
  store.job_started(id, {"node", 0, "cpu"});
  store.job_ended(id, outcome, 0);
}

inline Texts texts_of(const results::Table& table, std::string_view column) {
  Texts texts;
  for (size_t row = 0; row < table.rows(); ++row) {
    texts.push_back(results::cell_text(table.at(column)[row]));
  }
  return texts;
}

/// Makes writes past a file size fail, as they do on a full disk.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &limit_);
    const rlimit lowered{bytes, limit_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &lowered);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &limit_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit limit_{};
};

struct ScratchRun {
  ScratchFolder scratch;
  RunDirectory directory{scratch.path() / "run"};
  Launch launch{"study", "jobs: []\n", {{"packrun", "0.1.0"}}};

  /// A whole launch, in which each job that is left to do ends with `outcome`.
  Backlog run(const std::vector<Job>& jobs, const JobOutcome& outcome = done(1)) const {
    RunStore store(directory);
    Backlog backlog = store.begin(launch, jobs);
    for (const size_t index : backlog.jobs) {
      run_job(store, jobs[index].id, outcome);
    }
    store.write_results();
    return backlog;
  }

  Texts column(std::string_view name) const {
    return texts_of(record::load_job_tables(directory.root).jobs, name);
  }

  static void save_tensor(const std::filesystem::path& path) {
    const float value = 1;
    std::filesystem::create_directories(path.parent_path());
    formats::write_safetensors(
        path,
        {{"y",
          {.shape = {1}, .strides = {1}, .data = reinterpret_cast<const std::byte*>(&value)}}});
  }
};

}  // namespace packrun::test
