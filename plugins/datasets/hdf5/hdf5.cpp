// Datasets in HDF5 files, read from disk as samples are asked for.
#include <filesystem>

#include "plugins/datasets/array_dataset.h"
#include "plugins/datasets/hdf5/source.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::datasets;
using packrun::hdf5::Source;

constexpr std::string_view kForm = "{path: FILE, x: DATASET, y: DATASET}";

class Hdf5 : public ArrayDataset<Source> {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      parameters.push_back(optional<File>(split + ".path", "an HDF5 file"));
      parameters.push_back(optional<std::string>(split + ".x", "its dataset of inputs"));
      parameters.push_back(optional<std::string>(split + ".y", "its dataset of targets"));
      parameters.push_back(optional<std::string>(split + ".fields.*", "more datasets by name"));
    }
    parameters.push_back(
        optional<bool>("sparse", "whether parts that were never written mean the fill value"));
    parameters.push_back(optional<bool>(
        "samples_last", "whether MATLAB arrays have their samples on the last axis"));
    declare_keys(parameters, "field");
    declare_labels(parameters);
    declare_encoding(parameters);
    return parameters;
  }

  explicit Hdf5(const Settings& settings)
      : ArrayDataset(settings, kForm, std::bind_front(open, std::cref(settings))) {}

 private:
  static Source open(const Settings& settings, const std::string& split, const std::string& field,
                     const std::string& name) {
    if (!settings.has(split + ".path")) {
      throw ParameterError(split, c10::str("'", split, "' needs 'path', as in ", kForm));
    }
    const auto path = settings.get<std::string>(split + ".path");
    const bool samples_last = stated<bool>(settings, "samples_last").value_or(false);
    Source source(path, name,
                  {.is_target = field == "y" || field == kGroupField || field == kTimeField,
                   .is_sparse = stated<bool>(settings, "sparse").value_or(false),
                   .samples_last = samples_last});
    for (const std::string& file : source.files()) {
      if (std::error_code error; !std::filesystem::equivalent(file, path, error)) {
        settings.also_reads(file);
      }
    }
    if (source.is_from_matlab()) {
      settings.corrects("MATLAB arrays were transposed");
    } else if (samples_last && field == "x") {
      throw ParameterError("samples_last", "'samples_last' is for MATLAB's arrays, and " +
                                               source.place() + " is not one");
    }
    if (const std::string obstacle = source.unpack(); !obstacle.empty()) {
      settings.warn(split + ".path",
                    c10::str(source.place(),
                             " has chunks that span many samples, so it is slow to stream in "
                             "random order, and it cannot be unpacked (",
                             obstacle, "): save it with one sample in each chunk"));
    }
    return source;
  }
};

}  // namespace

PACKRUN_DATASET(Hdf5, "Arrays in HDF5 files, which may be larger than memory")
