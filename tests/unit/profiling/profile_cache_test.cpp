#include "runner/profiling/profile_cache.h"

#include <doctest/doctest.h>
#include <sys/stat.h>

#include <cmath>
#include <future>

#include "runner/profiling/profile_file.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "tests/unit/schedulers/h100.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {
namespace {

namespace fs = std::filesystem;

Profile traced(double step_seconds = 0.25) {
  return {true, step_seconds, 1000, {{0.125, 7, 128, 32, 512, "gemm"}}, 1, 2, 3, 4, 5, 6, 7, 1.5};
}

std::vector<fs::path> files_in(const ScratchFolder& folder) {
  return {fs::directory_iterator(folder.path() / "profiles"), {}};
}

}  // namespace

TEST_CASE("a profile is found only for its own device, software and kind") {
  const ScratchFolder folder;
  ProfileCache cache(folder.path(), "one");
  CHECK(cache.gpus().empty());
  REQUIRE(cache.store(h100(), "kind \xff", traced()));
  REQUIRE(cache.store(std::nullopt, "kind \xff", {.step_seconds = 2}));

  const ProfileCache later(folder.path(), "one");
  CHECK(later.find(h100(), "kind \xff").value().step_seconds == 0.25);
  CHECK(later.find(std::nullopt, "kind \xff").value().step_seconds == 2);
  CHECK_FALSE(later.find(h100(), "other"));
  GpuSpec slice = h100();
  slice.multiprocessors = 16;
  CHECK_FALSE(later.find(slice, "kind \xff"));

  const ProfileCache upgraded(folder.path(), "two");
  CHECK_FALSE(upgraded.find(h100(), "kind \xff"));
  CHECK(upgraded.gpus().empty());

  REQUIRE(cache.store(h100(), "other", traced()));
  REQUIRE(cache.store(slice, "other", traced()));
  CHECK(later.gpus().size() == 2);
}

TEST_CASE("version 1 can still be read") {
  const std::optional<StoredProfile> stored =
      decode_profile(read_file(PACKRUN_SOURCE_DIR "/tests/compatibility/profile_v1.profile"));
  REQUIRE(stored);
  CHECK(encode_profile(stored.value()) ==
        encode_profile(
            {"one", "kind", GpuSpec{"GPU", 1 << 30, 8, 2048, 32, 65536, 1024, 1e9, 64}, traced()}));
}

TEST_CASE("a profile without a trace never hides one that has it") {
  const ScratchFolder folder;
  ProfileCache cache(folder.path(), "one");
  const Profile timed{.step_seconds = 1, .timed_pair_gain = 1.9};
  CHECK_FALSE(cache.store(h100(), "kind", {.step_seconds = 1}));
  CHECK(cache.store(h100(), "kind", timed));
  CHECK(cache.store(h100(), "kind", traced()));
  CHECK_FALSE(cache.store(h100(), "kind", timed));
  CHECK(cache.find(h100(), "kind").value().kernels.size() == 1);
}

TEST_CASE("any changed byte or cut is noticed") {
  const std::string whole = encode_profile({"one", "kind", h100(), traced()});
  REQUIRE(decode_profile(whole));
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    CHECK_FALSE(decode_profile(changed));
    CHECK_FALSE(decode_profile(whole.substr(0, at)));
  }
}

TEST_CASE("a bad file is not found, and is replaced") {
  const ScratchFolder folder;
  ProfileCache cache(folder.path(), "one");
  REQUIRE(cache.store(h100(), "kind", traced()));
  const fs::path file = files_in(folder).at(0);
  StoredProfile stored{"one", "kind", h100(), traced()};
  const auto rewrite = [&] { replace_file(file, encode_profile(stored)); };
  SUBCASE("a step that takes no time") {
    stored.profile.step_seconds = 0;
    rewrite();
  }
  SUBCASE("not a number") {
    stored.profile.host_seconds = NAN;
    rewrite();
  }
  SUBCASE("negative memory") {
    stored.profile.memory_bytes = -1;
    rewrite();
  }
  SUBCASE("an impossible kernel") {
    stored.profile.kernels[0].threads = 1 << 30;
    rewrite();
  }
  SUBCASE("an impossible GPU") {
    stored.gpu->max_threads = 0;
    rewrite();
  }
  SUBCASE("a later version") {
    std::string line = read_file(file).substr(17);
    line.replace(line.find("\"version\":1"), 11, "\"version\":2");
    replace_file(file, stable_hash(line) + ' ' + line);
  }
  SUBCASE("a pipe") {
    fs::remove(file);
    REQUIRE(::mkfifo(file.c_str(), 0600) == 0);
  }
  CHECK_FALSE(cache.find(h100(), "kind"));
  CHECK(cache.gpus().empty());
  CHECK(cache.store(h100(), "kind", traced()));
  CHECK(cache.find(h100(), "kind"));
}

TEST_CASE("a folder that cannot be made keeps nothing") {
  const ScratchFolder folder;
  for (const fs::path& place : {folder.write("file", "") / "cache", fs::path()}) {
    ProfileCache cache(place, "one");
    CHECK_FALSE(cache.store(h100(), "kind", traced()));
    CHECK_FALSE(cache.find(h100(), "kind"));
    CHECK(cache.gpus().empty());
  }
}

TEST_CASE("the least used profiles make room, and other files stay") {
  const ScratchFolder folder;
  const fs::path notes = folder.write("profiles/notes.txt", "mine");
  constexpr size_t kMostFiles = 16;
  ProfileCache cache(folder.path(), "one", kMostFiles * 4096);
  for (size_t kind = 0; kind < 2 * kMostFiles; ++kind) {
    for (const fs::path& file : files_in(folder)) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    }
    REQUIRE(cache.store(h100(), std::to_string(kind), traced()));
    REQUIRE(cache.find(h100(), "0"));
  }
  CHECK(files_in(folder).size() <= kMostFiles + 1);
  CHECK_FALSE(cache.find(h100(), "1"));
  CHECK(cache.find(h100(), "31"));
  CHECK(fs::exists(notes));
}

TEST_CASE("writers of one kind never leave it unreadable") {
  const ScratchFolder folder;
  const auto misses = [&](double step_seconds) {
    ProfileCache cache(folder.path(), "one");
    int count = 0;
    for (int round = 0; round < 20; ++round) {
      count +=
          cache.store(h100(), "kind", traced(step_seconds)) && cache.find(h100(), "kind") ? 0 : 1;
    }
    return count;
  };
  std::future<int> other = std::async(std::launch::async, misses, 1);
  CHECK(misses(2) == 0);
  CHECK(other.get() == 0);
}

}  // namespace packrun::test
