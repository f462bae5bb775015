#include "runner/coordinator/dependencies.h"

#include <doctest/doctest.h>

namespace packrun::test {
namespace {

// 0 and 1 fit; 2 and 3 are made from them; 4 is made from 2; 5 runs after 2 and 3.
const std::vector<Dependency> kStudy{{"fit", {0}, {2}, true},
                                     {"fit", {1}, {3}, true},
                                     {"tune", {2}, {4}, true},
                                     {"tune", {2, 3}, {5}, false}};

/// "2 " for a job that may start, and "-2 " for one that is skipped.
std::string released(Dependencies& pipeline) {
  std::string text;
  for (const auto& [job, why_skipped] : pipeline.take_releases()) {
    text += (why_skipped.empty() ? "" : "-") + std::to_string(job) + " ";
  }
  return text;
}

std::string after(Dependencies& pipeline, JobIndex job, JobState state) {
  pipeline.on_ended(job, state);
  return released(pipeline);
}

}  // namespace

TEST_CASE("a child waits for its own parent, and after for every job") {
  Dependencies pipeline = Dependencies::of_all(kStudy, 6);
  CHECK_FALSE(pipeline.is_blocked(1));
  CHECK(pipeline.is_blocked(2));
  CHECK(released(pipeline).empty());
  CHECK(after(pipeline, 1, JobState::stopped) == "3 ");
  CHECK(after(pipeline, 3, JobState::done).empty());
  CHECK(after(pipeline, 0, JobState::done) == "2 ");
  CHECK(after(pipeline, 2, JobState::done) == "4 5 ");
}

TEST_CASE("a failure skips all that depends on it, once") {
  Dependencies pipeline = Dependencies::of_all(kStudy, 6);
  pipeline.on_ended(0, JobState::failed);
  const auto releases = pipeline.take_releases();
  REQUIRE(releases.size() == 3);
  CHECK(releases[0].why_skipped == "its parent, a job of `fit`, failed");
  CHECK(releases[1].why_skipped == "its parent, a job of `tune`, was skipped");
  CHECK(releases[2].why_skipped == "it is to run after `tune`, of which a job was skipped");
  CHECK(after(pipeline, 1, JobState::failed) == "-3 ");
}

TEST_CASE("divergence skips those that need the weights, and holds up no other") {
  Dependencies pipeline = Dependencies::of_all(kStudy, 6);
  CHECK(after(pipeline, 0, JobState::diverged) == "-2 -4 ");
  CHECK(after(pipeline, 1, JobState::done) == "3 ");
  CHECK(after(pipeline, 3, JobState::diverged) == "5 ");
}

TEST_CASE("a later launch goes by how the jobs that it does not run have ended") {
  JobState second = JobState::done;
  const auto state_of = [&](size_t job) { return job == 1 ? second : JobState::done; };
  Dependencies resumed(kStudy, {3, 4, 5}, state_of);
  CHECK(resumed.is_blocked(0));
  CHECK(released(resumed) == "0 1 ");
  CHECK(after(resumed, 0, JobState::done) == "2 ");

  second = JobState::failed;
  Dependencies unmended(kStudy, {3, 5}, state_of);
  CHECK(released(unmended) == "-0 -1 ");
}

}  // namespace packrun::test
