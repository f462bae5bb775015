#include "runner/results/hdf5/results_file.h"

#include <ctime>

#include "runner/results/hdf5/crash_guard.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "tests/unit/results/tables.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::results::test {

using packrun::test::ScratchFolder;

TEST_CASE("every cell comes back from results.h5 as it was") {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const Table jobs = jobs_of({{"integers", {kHuge, -kHuge, 0L}},
                              {"integers with a gap", {1L, {}, -3L}},
                              {"huge with a gap", {kHuge, {}, kHuge - 1}},
                              {"booleans", {true, false, true}},
                              {"booleans with a gap", {true, {}, false}},
                              {"reals", {0.1 + 0.2, kNan, -kInfinity}},
                              {"text", {"größe\n", "", "32"}},
                              {"lists", {JsonList{"[1,\"a\"]"}, {}, JsonList{"[]"}}},
                              {"mixed", {32L, "auto", 0.5}},
                              {"test_top/1%2F", {1.0, 2.0, 3.0}}});
  const ScratchFolder scratch;
  write_results_file(scratch.path() / "r.h5", {.jobs = jobs});
  const Table back = read_job_tables(scratch.path() / "r.h5").jobs;
  CHECK(back.column_names() == ordered_job_columns(jobs));
  REQUIRE(back.rows() == jobs.rows());
  for (const Column& column : jobs.columns()) {
    for (size_t row = 0; row < jobs.rows(); ++row) {
      CHECK_MESSAGE((back.at(column.name())[row] == column[row]), column.name(), " ", row);
    }
  }
}

TEST_CASE("a table with no rows keeps its columns and their kinds") {
  const ScratchFolder scratch;
  const Table empty = empty_job_table();
  write_results_file(scratch.path() / "r.h5", {.jobs = empty});
  const Table back = read_job_tables(scratch.path() / "r.h5").jobs;
  CHECK(back.rows() == 0);
  for (const Column& column : empty.columns()) {
    CHECK(back.at(column.name()).kind() == column.kind());
  }
}

TEST_CASE("a results file that is cut short is refused by name") {
  const ScratchFolder scratch;
  write_results_file(scratch.path() / "r.h5", {.jobs = jobs_of({{"id", {"a"}}})});
  const std::string whole = read_file(scratch.path() / "r.h5");
  for (size_t size = 0; size < whole.size(); size += 97) {
    CHECK_THROWS_WITH_AS(read_job_tables(scratch.write("cut.h5", whole.substr(0, size))),
                         doctest::Contains("cut.h5"), SetupError);
  }
}

TEST_CASE("damage to the text of a results file never crashes the reader") {
  const ScratchFolder scratch;
  write_results_file(scratch.path() / "r.h5", {.jobs = jobs_of({{"id", {"a"}}})});
  const std::string whole = read_file(scratch.path() / "r.h5");
  // The size of the first string in HDF5's heap, which starts with this signature.
  std::string damaged = whole;
  damaged.at(whole.find("GCOL") + 27) = '\x7f';
  CHECK_THROWS_AS(read_job_tables(scratch.write("bad.h5", damaged)), SetupError);
}

TEST_CASE("the crash guard tells crashes and endless loops from returns and exceptions") {
  constexpr std::chrono::seconds kLimit{1};
  CHECK(survives([] {}, kLimit));
  CHECK(survives([] { throw SetupError("no"); }, kLimit));
  CHECK_FALSE(survives([] { std::abort(); }, kLimit));
  CHECK_FALSE(survives(
      [] {
        while (std::clock() >= 0) {
        }
      },
      kLimit));
}

}  // namespace packrun::results::test
