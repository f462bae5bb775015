#include "runner/results/hdf5/results_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "formats/hdf5/texts.h"
#include "formats/mapped_file.h"
#include "formats/weights/prediction_rows.h"
#include "formats/weights/safetensors.h"
#include "runner/results/hdf5/crash_guard.h"
#include "runner/results/hdf5/hdf5_table.h"
#include "runner/results/job_columns.h"
#include "runner/support/errors.h"
#include "runner/support/file_hash.h"
#include "runner/support/files.h"
#include "runner/support/text/spelling.h"

namespace packrun::results {

namespace fs = std::filesystem;
using formats::ElementType;
using formats::FormatError;
using hdf5::check;
using hdf5::Handle;
using hdf5::Reading;

namespace {

constexpr const char* kFormat = "packrun-results";
constexpr int64_t kFormatVersion = 1;
constexpr const char* kRowsGroup = "prediction_rows";

// The checksum of the safetensors file that a member was made from; 0 if that is unknown.
constexpr const char* kSourceAttribute = "source";

int64_t source_number(const std::string& checksum) {
  return checksum.empty() ? 0 : static_cast<int64_t>(std::stoull(checksum, nullptr, 16));
}

Handle half_type(size_t exponent_bits) {
  constexpr size_t kSignBit = 15;
  const size_t mantissa_bits = kSignBit - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  check(H5Tset_fields(*type, kSignBit, mantissa_bits, exponent_bits, 0, mantissa_bits));
  check(H5Tset_size(*type, 2));
  check(H5Tset_ebias(*type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Handle type_of(ElementType type) {
  using enum ElementType;
  if (type == float16 || type == bfloat16) {
    return half_type(type == float16 ? 5 : 8);
  }
  static const std::map<ElementType, hid_t> native{
      {uint8, H5T_NATIVE_UINT8},   {uint16, H5T_NATIVE_UINT16}, {uint32, H5T_NATIVE_UINT32},
      {uint64, H5T_NATIVE_UINT64}, {int8, H5T_NATIVE_INT8},     {int16, H5T_NATIVE_INT16},
      {int32, H5T_NATIVE_INT32},   {int64, H5T_NATIVE_INT64},   {float32, H5T_NATIVE_FLOAT},
      {float64, H5T_NATIVE_DOUBLE}};
  return type == boolean ? hdf5::boolean_type() : Handle(H5Tcopy(native.at(type)));
}

/// The array must be contiguous. Half precision is stored as float32, which every reader knows.
void write_array(const Handle& parent, std::string_view name, const formats::Array& array) {
  const Handle type = type_of(array.type);
  hdf5::Data data{array.data, *type, {array.shape.begin(), array.shape.end()}};
  if (array.type == ElementType::float16 || array.type == ElementType::bfloat16) {
    data.stored_type = H5T_NATIVE_FLOAT;
  }
  data.has_checksums = true;
  hdf5::write_dataset(parent, name, data).close();
}

/// The two groups of a results file that have a member for a job's predictions.
struct PredictionPlaces {
  Handle outputs;
  std::optional<Handle> rows;  ///< which a file of packrun 0.1.0 lacks
};

bool convert_predictions(const PredictionPlaces& to, const std::string& name,
                         const SavedOutputs& saved) {
  const Handle& parent = to.outputs;
  std::vector<formats::NamedArray> outputs;
  std::vector<int64_t> listed;
  try {
    if (!saved.checksum.empty() && hash_file(saved.file) != saved.checksum) {
      return false;
    }
    const formats::Bytes file = formats::map_file(saved.file);
    outputs = formats::parse_safetensors(file);
    listed =
        formats::parse_rows(formats::parse_safetensors_metadata(file)[formats::kPredictionRows]);
  } catch (const std::runtime_error&) {
    return false;
  }
  const auto rows =
      std::ranges::find(outputs, formats::kPredictionRows, &formats::NamedArray::name);
  if (rows != outputs.end()) {
    write_array(to.rows.value(), name, rows->array);
    outputs.erase(rows);
  } else if (!listed.empty()) {
    write_array(to.rows.value(), name,
                {ElementType::int64,
                 {std::ssize(listed)},
                 {1},
                 reinterpret_cast<const std::byte*>(listed.data())});
  }
  if (outputs.size() == 1) {
    write_array(parent, name, outputs.front().array);
  } else {
    const Handle group = hdf5::create_group(parent, name);
    for (const auto& [output, array] : outputs) {
      write_array(group, output, array);
    }
  }
  hdf5::write_attribute(hdf5::open_member(parent, name), kSourceAttribute,
                        source_number(saved.checksum));
  return true;
}

/// Opens each results file once.
class PredictionGroups {
 public:
  void copy(const fs::path& file, const std::string& member, const PredictionPlaces& to,
            const std::string& name) {
    const auto& [outputs, rows] = of(file);
    hdf5::copy_member(outputs, member, to.outputs, name);
    if (rows && hdf5::has_member(*rows, member)) {
      hdf5::copy_member(*rows, member, to.rows.value(), name);
    }
  }

  /// The name under which `saved.copy` has them; empty if it has not.
  std::string find_copy(const SavedOutputs& saved) try {
    for (const std::string& name : saved.names_in_copy) {
      const Handle& group = of(saved.copy).outputs;
      if (hdf5::has_member(group, name) &&
          hdf5::integer_attribute(hdf5::open_member(group, name), kSourceAttribute).value_or(0) ==
              source_number(saved.checksum)) {
        return name;
      }
    }
    return "";
  } catch (const FormatError&) {
    return "";
  }

 private:
  const PredictionPlaces& of(const fs::path& path) {
    if (!groups_.contains(path)) {
      const Handle file = packrun::hdf5::open_file(path);
      PredictionPlaces places{hdf5::open_member(file, "predictions")};
      if (hdf5::has_member(file, kRowsGroup)) {
        places.rows = hdf5::open_member(file, kRowsGroup);
      }
      groups_.emplace(path, std::move(places));
    }
    return groups_.at(path);
  }

  std::map<fs::path, PredictionPlaces> groups_;
};

/// Returns the names of those that are left out, since they are lost or damaged.
std::vector<std::string> write_predictions(const Handle& file, const Results& results) {
  const PredictionPlaces predictions{hdf5::create_group(file, "predictions"),
                                     hdf5::create_group(file, kRowsGroup)};
  PredictionGroups groups;
  std::vector<std::string> lost;
  for (const auto& [name, saved] : results.predictions) {
    if (!saved.member.empty()) {
      groups.copy(saved.file, saved.member, predictions, name);
    } else if (convert_predictions(predictions, name, saved)) {
      continue;
    } else if (const std::string copy = groups.find_copy(saved); !copy.empty()) {
      groups.copy(saved.copy, copy, predictions, name);
    } else {
      lost.push_back(name);
    }
  }
  return lost;
}

std::string cause_of(const FormatError& error) {
  const auto* failure = dynamic_cast<const packrun::hdf5::LibraryError*>(&error);
  if (failure == nullptr) {
    return error.what();
  }
  std::string cause = failure->reason;
  // A failed system call is described with its every argument; the message is enough.
  constexpr std::string_view kMessage = "error message = '";
  if (const size_t at = cause.find(kMessage); at != std::string::npos) {
    cause.erase(0, at + kMessage.size());
    cause = cause.substr(0, cause.find('\''));
  }
  return cause.empty() ? "the HDF5 library failed" : cause;
}

void write_tables(const Handle& file, const Results& results) {
  hdf5::write_attribute(file, "format", kFormat);
  hdf5::write_attribute(file, "format_version", kFormatVersion);
  hdf5::write_table(file, "jobs", results.jobs);
  hdf5::write_table(file, "superseded", results.superseded);
  hdf5::write_table(file, "history", results.history);
  hdf5::write_table(file, "decisions", results.decisions);

  const Handle provenance = hdf5::create_group(file, "provenance");
  hdf5::write_attribute(provenance, "name", results.name);
  hdf5::write_attribute(provenance, "journal", results.journal_mark);
  hdf5::write_attribute(provenance, "journal_bytes", static_cast<int64_t>(results.journal_bytes));
  const char* manifest = results.manifest_text.c_str();
  hdf5::write_dataset(provenance, "manifest",
                      {static_cast<const void*>(&manifest), *hdf5::text_type(), {}})
      .close();
  hdf5::write_table(provenance, "launches", results.launches);
  hdf5::write_table(provenance, "inputs", results.files);
  if (results.runs.rows() > 0) {
    hdf5::write_table(provenance, "runs", results.runs);
  }
}

Handle open_results(const fs::path& path) {
  Handle file = packrun::hdf5::open_file(path);
  const std::optional<int64_t> version = hdf5::integer_attribute(file, "format_version");
  if (hdf5::text_attribute(file, "format") != kFormat || !version) {
    throw FormatError("it is an HDF5 file, but not one of packrun's");
  }
  if (*version > kFormatVersion) {
    throw FormatError(
        fmt::format("it has format version {}, which needs a newer packrun", *version));
  }
  return file;
}

/// Many times what a sound file of this size takes.
std::chrono::seconds reading_allowance(const fs::path& path) {
  constexpr uintmax_t kBytesPerSecond = 1 << 20;
  return std::chrono::seconds(2 + fs::file_size(path) / kBytesPerSecond);
}

/// Those that a file of packrun 0.1.0 lacks. Whether its jobs were captured is not known.
void add_later_columns(Table& jobs) {
  jobs.column("captured", Kind::unknown);
  jobs.column("compiled", Kind::unknown);
  jobs.column("failure", Kind::text);
  if (jobs.find("current") == nullptr) {
    Column& current = jobs.column("current");
    const Column& names = jobs.column("name");
    for (size_t row = 0; row < jobs.rows(); ++row) {
      current.set(row, !text_in(names[row]).ends_with(" (superseded)"));
    }
  }
}

Results read_jobs(const Handle& file, Reading reading) {
  Table jobs = hdf5::read_table(file, "jobs", reading);
  add_later_columns(jobs);
  for (const std::string& name : empty_job_table().column_names()) {
    if (jobs.find(name) == nullptr) {
      throw FormatError(fmt::format("the column '{}' is missing", name));
    }
  }
  const std::vector<std::string> order = ordered_job_columns(jobs);
  return {.jobs = order == jobs.column_names() ? std::move(jobs)
                                               : jobs.select(jobs.row_indices(), order),
          .superseded = hdf5::has_member(file, "superseded")
                            ? hdf5::read_table(file, "superseded", reading)
                            : Table()};
}

Results read_everything(const Handle& file, Reading reading, const fs::path& path) {
  Results results = read_jobs(file, reading);
  results.history = hdf5::read_table(file, "history", reading);
  results.decisions = hdf5::read_table(file, "decisions", reading);
  const Handle provenance = hdf5::open_member(file, "provenance");
  results.name = hdf5::text_attribute(provenance, "name").value_or("");
  packrun::hdf5::Texts manifest(hdf5::open_member(provenance, "manifest"), 1);
  results.manifest_text =
      repaired_text(formats::at_place("it is damaged", [&] { return manifest.at(0); }));
  results.launches = hdf5::read_table(provenance, "launches", reading);
  if (hdf5::has_member(provenance, "inputs")) {
    results.files = hdf5::read_table(provenance, "inputs", reading);
  }
  if (hdf5::has_member(provenance, "runs")) {
    results.runs = hdf5::read_table(provenance, "runs", reading);
  }
  for (const std::string& name : hdf5::member_names(hdf5::open_member(file, "predictions"))) {
    results.predictions[name] = {path, name};
  }
  return results;
}

/// Returns `read(file, Reading::whole)`.
auto read_guarded(const fs::path& path, const auto& read) {
  try {
    // HDF5 keeps no checksum of text, and damage there can make the library crash or loop.
    if (!survives([&] { read(open_results(path), Reading::crash_check); },
                  reading_allowance(path))) {
      throw FormatError("it is damaged");
    }
    return read(open_results(path), Reading::whole);
  } catch (const FormatError& error) {
    throw SetupError(
        fmt::format("cannot read results from {}: {}", path.string(), cause_of(error)));
  }
}

}  // namespace

std::vector<std::string> write_results_file(const fs::path& path, const Results& results) {
  std::vector<std::string> unreadable;
  try {
    replace_file(path, [&](const fs::path& temporary) {
      Handle file = packrun::hdf5::create_file(temporary);
      write_tables(file, results);
      unreadable = write_predictions(file, results);
      file.close();
    });
  } catch (const FormatError& error) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), cause_of(error)));
  }
  return unreadable;
}

void refuse_to_replace_newer(const fs::path& path) {
  std::optional<int64_t> version;
  try {
    version = fs::exists(path)
                  ? hdf5::integer_attribute(packrun::hdf5::open_file(path), "format_version")
                  : std::nullopt;
  } catch (const FormatError&) {
    return;
  }
  if (version > kFormatVersion) {
    throw SetupError(fmt::format(
        "{} has format version {}, which needs a newer packrun. Nothing was changed. Use the "
        "packrun that wrote it, or choose another --output",
        path.string(), *version));
  }
}

uintmax_t read_journal_bytes(const fs::path& path) {
  try {
    return hdf5::integer_attribute(hdf5::open_member(packrun::hdf5::open_file(path), "provenance"),
                                   "journal_bytes")
        .value_or(0);
  } catch (const FormatError&) {
    return 0;
  }
}

bool is_results_file(const fs::path& path) {
  try {
    return read_guarded(path, [](const Handle& /*file*/, Reading /*reading*/) { return true; });
  } catch (const SetupError&) {
    return false;
  }
}

Results read_job_tables(const fs::path& path) {
  return read_guarded(path, read_jobs);
}

std::string read_journal_mark(const fs::path& path) {
  return read_guarded(path, [](const Handle& file, Reading /*reading*/) {
    return hdf5::text_attribute(hdf5::open_member(file, "provenance"), "journal").value_or("");
  });
}

Results read_results_file(const fs::path& path) {
  return read_guarded(path, [&](const Handle& file, Reading reading) {
    return read_everything(file, reading, path);
  });
}

}  // namespace packrun::results
