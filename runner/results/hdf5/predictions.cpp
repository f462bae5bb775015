#include "runner/results/hdf5/predictions.h"

#include "formats/weights/safetensors.h"
#include "runner/results/hdf5/hdf5_array.h"
#include "runner/support/file_hash.h"

namespace packrun::results {

namespace fs = std::filesystem;
using hdf5::Handle;

namespace {

// The checksum of the safetensors file that a member was made from; 0 if that is unknown.
constexpr const char* kSourceAttribute = "source";

int64_t source_number(const std::string& checksum) {
  return checksum.empty() ? 0 : static_cast<int64_t>(std::stoull(checksum, nullptr, 16));
}

bool convert_predictions(const Handle& parent, const std::string& name, const SavedOutputs& saved) {
  std::vector<formats::NamedArray> outputs;
  try {
    if (!saved.checksum.empty() && hash_file(saved.file) != saved.checksum) {
      return false;
    }
    outputs = formats::read_safetensors(saved.file);
  } catch (const std::runtime_error&) {
    return false;
  }
  if (outputs.size() == 1) {
    hdf5::write_array(parent, name, outputs.front().array);
  } else {
    const Handle group = hdf5::create_group(parent, name);
    for (const auto& [output, array] : outputs) {
      hdf5::write_array(group, output, array);
    }
  }
  hdf5::write_attribute(hdf5::open_member(parent, name), kSourceAttribute,
                        source_number(saved.checksum));
  return true;
}

/// Opens each results file once.
class PredictionGroups {
 public:
  const Handle& of(const fs::path& file) {
    if (!groups_.contains(file)) {
      groups_.emplace(file, hdf5::open_member(hdf5::open_file(file), "predictions"));
    }
    return groups_.at(file);
  }

  /// The name under which `saved.copy` has them; empty if it has not.
  std::string find_copy(const SavedOutputs& saved) try {
    for (const std::string& name : saved.names_in_copy) {
      const Handle& group = of(saved.copy);
      if (hdf5::has_member(group, name) &&
          hdf5::integer_attribute(hdf5::open_member(group, name), kSourceAttribute).value_or(0) ==
              source_number(saved.checksum)) {
        return name;
      }
    }
    return "";
  } catch (const hdf5::Error&) {
    return "";
  }

 private:
  std::map<fs::path, Handle> groups_;
};

}  // namespace

std::vector<std::string> write_predictions(const Handle& file, const Results& results) {
  const Handle predictions = hdf5::create_group(file, "predictions");
  PredictionGroups groups;
  std::vector<std::string> lost;
  for (const auto& [name, saved] : results.predictions) {
    if (!saved.member.empty()) {
      hdf5::copy_member(groups.of(saved.file), saved.member, predictions, name);
    } else if (convert_predictions(predictions, name, saved)) {
      continue;
    } else if (const std::string copy = groups.find_copy(saved); !copy.empty()) {
      hdf5::copy_member(groups.of(saved.copy), copy, predictions, name);
    } else {
      lost.push_back(name);
    }
  }
  return lost;
}

}  // namespace packrun::results
