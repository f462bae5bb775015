// What the property tests and the fuzzer do with any bytes.
#pragma once

#include <algorithm>
#include <cassert>
#include <map>
#include <set>

#include "formats/archive/zip.h"
#include "plugins/models/exported/archive.h"
#include "plugins/models/exported/feeds.h"

namespace packrun::exported {

/// A zip's checksums would hide the JSON readers, so other bytes stand for an archive's four
/// documents, one on each line. Each of its tensors is then the same block of zeros.
inline Program read_any(std::string_view bytes) {
  if (const formats::Bytes file = formats::copy_bytes(bytes); formats::is_zip(file)) {
    return read_archive(file);
  }
  std::map<std::string, std::string_view> documents{{"byteorder", "little"}};
  for (const char* name : {"models/model.json", "data/weights/model_weights_config.json",
                           "data/constants/model_constants_config.json", "extra/packrun.json"}) {
    documents[name] = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(bytes.size(), documents[name].size() + 1));
  }
  return read_entries([&](const std::string& name) {
    return formats::copy_bytes(documents.contains(name) ? documents[name] : std::string(256, '\0'));
  });
}

/// Asserts what the interpreter relies on: a slot is in range, and is written before it is read.
inline void assert_sound(const Program& program) {
  std::set<Slot> written{kDeviceSlot};
  const auto assert_written = [&](const Argument& argument) {
    const Slot* slot = std::get_if<Slot>(&argument.value);
    assert(slot == nullptr || written.contains(*slot));
  };
  for (const StoredTensor& tensor : program.tensors) {
    written.insert(tensor.slot);
  }
  for (const Input& input : program.inputs) {
    written.insert(input.slot);
  }
  for (const Call& call : program.calls) {
    for (const NamedArgument& named : call.arguments) {
      assert_written(named.argument);
      if (const auto* items = std::get_if<std::vector<Argument>>(&named.argument.value)) {
        std::ranges::for_each(*items, assert_written);
      }
    }
    for (const Result& result : call.results) {
      written.insert(result.slots.begin(), result.slots.end());
    }
  }
  for (const Output& output : program.outputs) {
    assert_written({output.slot});
  }
  assert(index_of(*written.rbegin()) < program.slot_count);
}

/// Whether the bytes are a model of six features. Anything but a refusal aborts or throws.
inline bool exercise(std::string_view bytes) {
  Program program;
  try {
    program = read_any(bytes);
  } catch (const formats::FormatError&) {
    return false;
  }
  assert_sound(program);
  try {
    fit_to_task(program, {.inputs = {{"x", {6}, 4}}, .batch_sizes = {8, 1}});
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

}  // namespace packrun::exported
