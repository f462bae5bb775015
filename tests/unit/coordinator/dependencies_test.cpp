#include "runner/coordinator/dependencies.h"

#include <doctest/doctest.h>

#include <map>

namespace packrun::test {
namespace {

// 0 and 1 fit; 2 and 3 are made from them; 4 is made from 2; 5 runs after 2 and 3.
const std::vector<Dependency> kStudy{{"fit", {0}, {2}, true},
                                     {"fit", {1}, {3}, true},
                                     {"tune", {2}, {4}, true},
                                     {"tune", {2, 3}, {5}, false}};

/// "2 " for a job that may start, and "-2 " for one that is skipped.
std::string released(Dependencies& study) {
  std::string text;
  for (const auto& [job, why_skipped] : study.take_releases()) {
    text += (why_skipped.empty() ? "" : "-") + std::to_string(job) + " ";
  }
  return text;
}

std::string after(Dependencies& study, JobIndex job, JobState state) {
  study.on_ended(job, state);
  return released(study);
}

}  // namespace

TEST_CASE("a child waits for its own parent, and after for every job") {
  Dependencies study(kStudy, [](JobIndex /*job*/) { return std::nullopt; });
  CHECK_FALSE(study.is_blocked(1));
  CHECK(study.is_blocked(2));
  CHECK(released(study).empty());
  CHECK(after(study, 1, JobState::stopped) == "3 ");
  CHECK(after(study, 3, JobState::done).empty());
  CHECK(after(study, 0, JobState::done) == "2 ");
  CHECK(after(study, 2, JobState::done) == "4 5 ");
}

TEST_CASE("a failure skips all that depends on it, once") {
  Dependencies study(kStudy, [](JobIndex /*job*/) { return std::nullopt; });
  study.on_ended(0, JobState::failed);
  const auto releases = study.take_releases();
  REQUIRE(releases.size() == 3);
  CHECK(releases[0].why_skipped == "its parent, a job of `fit`, failed");
  CHECK(releases[1].why_skipped == "its parent, a job of `tune`, was skipped");
  CHECK(releases[2].why_skipped == "it is to run after `tune`, of which a job was skipped");
  CHECK(after(study, 1, JobState::failed) == "-3 ");
}

TEST_CASE("divergence skips those that need the weights, and holds up no other") {
  Dependencies study(kStudy, [](JobIndex /*job*/) { return std::nullopt; });
  CHECK(after(study, 0, JobState::diverged) == "-2 -4 ");
  CHECK(after(study, 1, JobState::done) == "3 ");
  CHECK(after(study, 3, JobState::diverged) == "5 ");
}

TEST_CASE("a later launch goes by how the jobs that it does not run have ended") {
  std::map<size_t, JobState> ended{{0, JobState::done}, {1, JobState::done}, {2, JobState::done}};
  const auto earlier_end = [&](JobIndex job) {
    return ended.contains(job) ? std::optional(ended[job]) : std::nullopt;
  };
  Dependencies resumed(kStudy, earlier_end);
  CHECK(resumed.is_blocked(3));
  CHECK(released(resumed) == "3 4 ");
  CHECK(after(resumed, 3, JobState::done) == "5 ");

  ended[1] = JobState::failed;
  ended[4] = JobState::done;
  Dependencies unmended(kStudy, earlier_end);
  CHECK(released(unmended) == "-3 -5 ");
}

}  // namespace packrun::test
