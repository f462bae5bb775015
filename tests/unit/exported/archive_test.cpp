#include "plugins/models/exported/archive.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <random>

#include "formats/archive/zip.h"
#include "formats/mapped_file.h"
#include "tests/unit/exported/exercise.h"

namespace packrun::exported {
namespace {

using doctest::Contains;
using formats::FormatError;
using Files = std::map<std::string, std::string>;

constexpr const char* kModel = "models/model.json";
constexpr const char* kWeights = "data/weights/model_weights_config.json";
constexpr const char* kConstants = "data/constants/model_constants_config.json";
constexpr const char* kNote = "extra/packrun.json";

formats::Bytes sample(const std::string& name = "torch-2.14") {
  return formats::map_file(PACKRUN_SOURCE_DIR "/tests/unit/exported/samples/" + name + ".pt2");
}

Files unzipped() {
  const formats::ZipArchive zip(sample());
  Files files;
  for (const std::string& name : zip.names()) {
    files[name.substr(name.find('/') + 1)] = zip.read(name).text();
  }
  return files;
}

Program read_files(const Files& files) {
  return read_entries([&](const std::string& name) {
    return files.contains(name) ? std::optional(formats::copy_bytes(files.at(name))) : std::nullopt;
  });
}

/// Reads the sample with the first `old_text` of one entry replaced.
Program read_edited(const std::string& entry, const std::string& old_text,
                    const std::string& new_text) {
  Files files = unzipped();
  const size_t position = files.at(entry).find(old_text);
  REQUIRE(position != std::string::npos);
  files.at(entry).replace(position, old_text.size(), new_text);
  return read_files(files);
}

const StoredTensor& tensor_named(const Program& program, const std::string& name) {
  const auto found = std::ranges::find(program.tensors, name, &StoredTensor::name);
  REQUIRE(found != program.tensors.end());
  return *found;
}

const Call& call_of(const Program& program, const std::string& op) {
  const auto found = std::ranges::find(program.calls, op, &Call::op);
  REQUIRE(found != program.calls.end());
  return *found;
}

TEST_CASE("the files of PyTorch 2.10 and 2.14 are read") {
  for (const std::string name : {"torch-2.10", "torch-2.14"}) {
    CAPTURE(name);
    const Program program = read_archive(sample(name));
    CHECK(program.declared_training == true);
    CHECK(read_archive(sample(name + ".eval")).declared_training == false);

    CHECK(tensor_named(program, "first.weight").slot ==
          tensor_named(program, "second.weight").slot);
    CHECK(tensor_named(program, "first.bias").requires_grad);
    CHECK(tensor_named(program, "norm.running_var").role == Role::buffer);
    CHECK(tensor_named(program, "ramp").role == Role::unsaved_buffer);
    CHECK(reinterpret_cast<const float*>(tensor_named(program, "ramp").array.data)[5] == 5);
    CHECK(program.overlapping.empty());

    REQUIRE(program.inputs.size() == 1);
    CHECK(program.inputs[0].shape.at(0).least <= 1);
    CHECK(program.inputs[0].shape.at(1).most == 6);
    REQUIRE(program.outputs.size() == 2);
    CHECK(program.outputs[0].name == "logits");
    CHECK(program.outputs[1].name == "extra.1");

    CHECK(call_of(program, "aten.abs.default").context.grad_enabled == false);
    const auto& autocast = call_of(program, "aten.tanh.default").context.autocast;
    CHECK((autocast && autocast->device.empty() && !autocast->enabled));
    CHECK(call_of(program, "aten.sin.default").context.condition !=
          call_of(program, "aten.cos.default").context.condition);
    CHECK(std::get<double>(call_of(program, "aten.clamp.default").arguments.at(1).argument.value) ==
          -std::numeric_limits<double>::infinity());
  }
}

TEST_CASE("what cannot be read is named") {
  CHECK_THROWS_WITH_AS(read_edited(kModel, R"("major": 8)", R"("major": 9)"),
                       Contains("schema has version 9"), FormatError);
  CHECK_THROWS_WITH_AS(read_edited(kNote, R"("version": 1)", R"("version": 2)"),
                       Contains("newer packrun_export.py"), FormatError);
  CHECK_THROWS_WITH_AS(read_edited("byteorder", "little", "big"), Contains("big-endian"),
                       FormatError);
  CHECK_THROWS_WITH_AS(read_edited(kWeights, R"("use_pickle": false)", R"("use_pickle": true)"),
                       Contains("pickled Python object"), FormatError);
  CHECK_THROWS_WITH_AS(read_edited(kWeights, R"("dtype": 7)", R"("dtype": 29)"),
                       Contains("element type 29"), FormatError);
  CHECK_THROWS_WITH_AS(read_edited(kWeights, R"({"as_int": 6})", R"({"as_int": 7})"),
                       Contains("does not fit"), FormatError);
  CHECK_THROWS_WITH_AS(read_edited(kConstants, R"("ramp")", R"("other")"),
                       Contains("'ramp' is missing"), FormatError);
}

TEST_CASE("a few bytes cannot ask for a huge tensor") {
  Files files = unzipped();
  files[kConstants] = R"({"config": {"ramp": {"path_name": "tensor_0", "use_pickle": false,
      "tensor_meta": {"dtype": 7, "sizes": [{"as_int": 1000000000000}],
                      "strides": [{"as_int": 0}], "storage_offset": {"as_int": 0}}}}})";
  CHECK_THROWS_WITH_AS(read_files(files), Contains("far larger than their data"), FormatError);
}

TEST_CASE("deep nesting does not overflow the stack") {
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  CHECK_THROWS_AS(read_edited(kModel, R"("nodes": [)", R"("nodes": [)" + deep + ","), FormatError);
}

TEST_CASE("an archive that is cut short is refused") {
  const formats::Bytes whole = sample();
  for (size_t size = 0; size < whole.size; ++size) {
    CHECK_THROWS_AS(read_archive(whole.slice(0, size)), FormatError);
  }
}

/// Damages copies of `text`, and checks that both outcomes occur, so that it reaches past the
/// first check of the reader.
void check_damage(const std::string& text, int rounds,
                  const std::function<void(std::string&, std::mt19937&)>& damage) {
  std::mt19937 generator(0);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string damaged = text;
    damage(damaged, generator);
    accepted += exercise(damaged) ? 1 : 0;
  }
  CHECK(accepted > 0);
  CHECK(accepted < rounds);
}

TEST_CASE("a damaged archive is refused, or gives a sound program") {
  check_damage(std::string(sample().text()), 1000, [](std::string& bytes, std::mt19937& random) {
    bytes[random() % bytes.size()] = static_cast<char>(random());
  });
}

TEST_CASE("so is one whose JSON was damaged before it got its checksum") {
  Files files = unzipped();
  const std::string documents =
      files[kModel] + '\n' + files[kWeights] + '\n' + files[kConstants] + '\n' + files[kNote];
  check_damage(documents, 1000, [](std::string& text, std::mt19937& random) {
    // Putting one value in another's place keeps most copies well-formed.
    const auto pick_value = [&] {
      const size_t start = text.find(": ", random() % (text.size() - 8)) + 2;
      return std::pair(start, text.find_first_of(",}", start) - start);
    };
    const std::array<std::string, 6> odd{"-1", "9223372036854775807", "null", "1e99", "[]", "{}"};
    const auto [from, from_size] = pick_value();
    const auto [to, to_size] = pick_value();
    text.replace(to, to_size,
                 random() % 2 == 0 ? text.substr(from, from_size) : odd[random() % odd.size()]);
  });
}

}  // namespace
}  // namespace packrun::exported
