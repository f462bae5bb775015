// Reading rows as streaming does. tests/e2e/test_hdf5.py covers what h5py can write.
#include "plugins/datasets/hdf5/source.h"

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <array>
#include <future>
#include <numeric>
#include <random>

#include "tests/unit/scratch_folder.h"

namespace packrun::hdf5 {
namespace {

constexpr int64_t kRows = 5000;
constexpr int64_t kWidth = 1000;

/// Writes the dataset "x" of `rows` rows. Its first kRows rows count from 0, and any others are a
/// hole in the file.
std::string write_counting(const test::ScratchFolder& folder, hsize_t rows, bool chunked) {
  std::string path = folder.path() / "data.h5";
  const std::array<hsize_t, 2> shape{rows, kWidth};
  const std::array<hsize_t, 2> filled{kRows, kWidth};
  const std::array<hsize_t, 2> chunk{64, 300};
  const std::array<hsize_t, 2> start{};
  std::vector<int32_t> values(kRows * kWidth);
  std::iota(values.begin(), values.end(), 0);

  const auto lock = lock_library();
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  if (chunked) {
    check(H5Pset_chunk(*creation, 2, chunk.data()));
  }
  const Handle space(H5Screate_simple(2, shape.data(), nullptr));
  const Handle memory(H5Screate_simple(2, filled.data(), nullptr));
  const Handle dataset(
      H5Dcreate2(*file, "x", H5T_STD_I32LE, *space, H5P_DEFAULT, *creation, H5P_DEFAULT));
  check(H5Sselect_hyperslab(*space, H5S_SELECT_SET, start.data(), nullptr, filled.data(), nullptr));
  check(H5Dwrite(*dataset, H5T_NATIVE_INT32, *memory, *space, H5P_DEFAULT, values.data()));
  return path;
}

bool reads_correctly(const Source& source, const std::vector<int64_t>& indices) {
  const formats::Array rows = source.read_rows(indices);
  const auto* value = reinterpret_cast<const int32_t*>(rows.data);
  bool correct = rows.shape == std::vector<int64_t>{std::ssize(indices), kWidth};
  for (const int64_t index : indices) {
    for (int64_t column = 0; correct && column < kWidth; ++column) {
      correct = *value++ == (index < kRows ? index * kWidth + column : 0);
    }
  }
  return correct;
}

std::vector<int64_t> random_indices(size_t count, int64_t rows, std::mt19937& random) {
  std::vector<int64_t> indices(count);
  for (int64_t& index : indices) {
    index = static_cast<int64_t>(random()) % rows;
  }
  return indices;
}

TEST_CASE("threads read rows in any order, with repeats") {
  for (const bool chunked : {false, true}) {
    CAPTURE(chunked);
    const test::ScratchFolder folder;
    const Source source(write_counting(folder, kRows, chunked), "x");
    CHECK(reads_correctly(source, {}));
    CHECK(reads_correctly(source, {kRows - 3, kRows - 2, kRows - 1}));
    CHECK(reads_correctly(source, {7, 7, 6, 0, 7}));
    CHECK_THROWS_AS(source.read_rows(std::array{kRows}), formats::FormatError);

    // From rows that are far apart to more rows than the file has.
    std::vector<std::future<bool>> readers;
    for (const size_t count : {20U, 200U, 201U, 202U, 7000U}) {
      readers.push_back(std::async(std::launch::async, [&source, count] {
        std::mt19937 random(count);
        return reads_correctly(source, random_indices(count, kRows, random));
      }));
    }
    for (std::future<bool>& reader : readers) {
      CHECK(reader.get());
    }
  }
}

TEST_CASE("a large file is read in little memory") {
  constexpr int64_t kManyRows = 500'000;  // 2 GB
  const test::ScratchFolder folder;
  const Source source(write_counting(folder, kManyRows, false), "x", {.is_sparse = true});
  std::mt19937 random(0);
  CHECK(reads_correctly(source, random_indices(1000, kManyRows, random)));
  rusage usage{};
  REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
  CHECK(usage.ru_maxrss < 1'000'000);  // in KiB
}

}  // namespace
}  // namespace packrun::hdf5
