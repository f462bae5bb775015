// Pickles that PyTorch would not write. The old container carries them, as it has no checksum.
#include "tests/unit/formats/helpers.h"

namespace packrun::test {
namespace {

using namespace formats;
using namespace std::string_literals;

std::string text(const std::string& content) {
  return "X" + bytes_of<uint32_t>({static_cast<uint32_t>(content.size())}) + content;
}

std::string integer(int64_t value) {
  return "\x8a\x08" + bytes_of<int64_t>({value});
}

std::string repeated(const std::string& part, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) {
    all += part;
  }
  return all;
}

/// A vector that views a storage of the numbers 1, 2 and 3.
std::string tensor(int64_t offset, int64_t size, int64_t stride) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nFloatStorage\n" +
         text("0") + text("cuda:0") + "K\3NtQ" + integer(offset) + integer(size) + "\x85" +
         integer(stride) + "\x85\x89}tR";
}

Array read(const std::string& pickle, int64_t size = 2) {
  const std::string start = "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
  const std::string storages =
      pickle.find("FloatStorage") == std::string::npos
          ? "]."
          : "]" + text("0") + "a." + bytes_of<int64_t>({3}) + bytes_of<float>({1, 2, 3});
  return *parse_weights(copy_bytes(start + pickle + "." + storages), {.tensors = {{"w", {size}}}})
              .front();
}

std::string state_dict(const std::string& value) {
  return "}" + text("w") + value + "s";
}

TEST_CASE("a view must lie inside its storage") {
  CHECK(elements(read(state_dict(tensor(0, 2, 2)))) == bytes_of<float>({1, 3}));
  CHECK(elements(read(state_dict(tensor(2, 2, 0)))) == bytes_of<float>({3, 3}));
  for (const std::string& view : {tensor(2, 2, 1), tensor(0, 2, 3), tensor(-1, 2, 1),
                                  tensor(1, 2, -1), tensor(1, 2, INT64_MAX)}) {
    CHECK_REFUSED(read(state_dict(view)), "does not fit in its 3 elements");
  }
  CHECK_REFUSED(read(state_dict(tensor(0, 5, int64_t{1} << 62)), 5), "does not fit");
  CHECK_REFUSED(read(state_dict(tensor(0, int64_t{1} << 50, 0))), "1 misshapen");
}

TEST_CASE("Python 2's OrderedDict is read") {
  const std::string pairs = "]](" + text("w") + tensor(1, 2, 1) + "ea";
  CHECK(elements(read("ccollections\nOrderedDict\n" + pairs + "\x85R")) == bytes_of<float>({2, 3}));
}

TEST_CASE("cycles, deep nesting and heavy sharing end quickly") {
  const std::string weights = state_dict(tensor(0, 2, 1));
  CHECK(read(weights + "q\1" + text("self") + "h\1s").shape == std::vector<int64_t>{2});

  CHECK_REFUSED(read(weights + repeated("\x85", 200'000)), "too many objects");
  CHECK_REFUSED(read(repeated("}0", 2'100'000) + weights), "millions of objects");
  CHECK(read(weights + repeated("q\1h\1\x86", 100)).shape == std::vector<int64_t>{2});

  const std::string module_in_itself =
      "cm\nNet\n)\x81q\1}" + text("_modules") + "}(" + text("a") + "h\1" + text("b") + "h\1usb";
  CHECK_REFUSED(read(module_in_itself), "too many objects");
}

TEST_CASE("a malformed pickle is refused") {
  CHECK_REFUSED(read("\x86"), "too few values");
  CHECK_REFUSED(read("N(\x85"), "too few values");
  CHECK_REFUSED(read("t"), "a missing mark");
  CHECK_REFUSED(read("h\7"), "a reference to nothing");
  CHECK_REFUSED(read("}(Nu"), "a key without a value");
  CHECK_REFUSED(read("NNa"), "a plain value in place of an object");
  CHECK_REFUSED(read("\x80\6"), "a protocol above 5");
  CHECK_REFUSED(read("\x8e" + bytes_of<int64_t>({-1})), "cut short or damaged");
  CHECK_REFUSED(read(tensor(0, 2, 1)), "no dictionary of tensors");
  CHECK_REFUSED(read(state_dict("ctorch._utils\n_rebuild_tensor_v2\n)R")),
                "tensor 'w': its description is damaged");
}

}  // namespace
}  // namespace packrun::test
