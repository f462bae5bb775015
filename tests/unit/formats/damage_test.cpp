#include <random>

#include "tests/unit/formats/helpers.h"

namespace packrun::test {
namespace {

using namespace formats;

struct Sample {
  std::string name;
  std::string (*read)(const Bytes&);
  std::string contents;
  bool has_checksums;
};

std::vector<Sample> samples() {
  const std::string array = bytes_of<float>({0, 1, 2, 3, 4, 5});
  const std::string bias = bytes_of<float>({6, 7});
  const std::string labels = "cat\né€😀\n";
  return {
      {"plain.idx", idx_contents, array, false},
      {"plain.idx.gz", idx_contents, array, true},
      {"plain.npy", npy_contents, array, false},
      {"fortran.npy", npy_contents, array, false},
      {"text.npy", npy_contents, labels, false},
      {"stored.npz", npz_contents, array + labels, true},
      {"compressed.npz", npz_contents, array + labels, true},
      {"zip64.npz", npz_contents, array + labels, true},
      {"plain.safetensors", weights_contents, array + bias, false},
      {"plain.pt", weights_contents, array + bias, true},
      {"deflated.pt", weights_contents, array + bias, true},
      {"module.pt", weights_contents, array + bias, true},
      {"lightning.ckpt", weights_contents, array + bias, true},
      {"legacy.pt", weights_contents, array + bias, false},
  };
}

std::string mutated(std::string bytes, std::mt19937& random) {
  for (size_t changes = 1 + random() % 3; changes > 0; --changes) {
    const size_t place = random() % bytes.size();
    const size_t length = 1 + random() % 8;
    switch (random() % 5) {
      case 0:
        bytes[place] = static_cast<char>(bytes[place] ^ (1 << (length - 1)));
        break;
      case 1:
        bytes[place] = static_cast<char>(random());
        break;
      case 2:
        bytes.replace(place, length, length, '\xff');
        break;
      case 3:
        bytes.insert(place, length, '9');
        break;
      default:
        bytes.erase(place, length);
    }
  }
  return bytes;
}

TEST_CASE("each sample gives what Python put in it") {
  for (const Sample& file : samples()) {
    CAPTURE(file.name);
    CHECK(file.read(copy_bytes(sample(file.name))) == file.contents);
  }
}

TEST_CASE("a file cut at any byte is refused") {
  for (const Sample& file : samples()) {
    const std::string bytes = sample(file.name);
    for (size_t size = 0; size < bytes.size(); ++size) {
      INFO(file.name, " cut to ", size);
      REQUIRE_THROWS_AS(file.read(copy_bytes(bytes.substr(0, size))), FormatError);
    }
  }
}

TEST_CASE("a corrupted file is read or refused, and one with checksums is never read wrongly") {
  constexpr int kMutations = 3000;
  for (const Sample& file : samples()) {
    const std::string bytes = sample(file.name);
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    int refused = 0;
    for (int i = 0; i < kMutations; ++i) {
      INFO(file.name, ", mutation ", i);
      try {
        const std::string contents = file.read(copy_bytes(mutated(bytes, random)));
        REQUIRE((!file.has_checksums || contents == file.contents));
      } catch (const FormatError&) {
        ++refused;
      }
    }
    CHECK(refused > kMutations / 2);
  }
}

TEST_CASE("tensor data is verified only when that is asked for") {
  std::string bytes = sample("plain.pt");
  bytes.replace(bytes.find(bytes_of<float>({6, 7})), 4, bytes_of<float>({8}));
  const std::vector<WantedTensor> wanted{{"fc.weight", {2, 3}, 0}, {"fc.bias", {2}, 1}};
  CHECK(elements(*parse_weights(copy_bytes(bytes), {wanted})[1]) == bytes_of<float>({8, 7}));
  CHECK_REFUSED(parse_weights(copy_bytes(bytes), {wanted}, Checksums::verify),
                "tensor 'fc.bias': entry 'plain/data/1': it is damaged: its checksum is wrong");
}

TEST_CASE("what stands in place of a file is named") {
  const auto read = [](std::string_view text) { return weights_contents(copy_bytes(text)); };
  CHECK_REFUSED(read(""), "it is empty");
  CHECK_REFUSED(read("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  CHECK_REFUSED(read("<!DOCTYPE html>"), "it is a web page");
  CHECK_REFUSED(read(sample("plain.npy")), "it is a NumPy .npy file, not a safetensors");
  CHECK_REFUSED(read(sample("stored.npz")), "it is a NumPy archive");
  CHECK_REFUSED(read("h\xc3\xa9\x1b\xc0\x80\xed\xa0\x80"), R"('hé\x1b\xc0\x80\xed\xa0\x80')");
  CHECK_REFUSED(map_file(PACKRUN_SOURCE_DIR), "it is a folder");
  CHECK_REFUSED(sample("absent"), "absent: cannot read it: No such file");
}

}  // namespace
}  // namespace packrun::test
