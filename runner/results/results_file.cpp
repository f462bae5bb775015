#include "runner/results/results_file.h"

#include <fmt/format.h>

#include "formats/safetensors.h"
#include "runner/results/hdf5_array.h"
#include "runner/results/hdf5_table.h"
#include "runner/results/job_columns.h"
#include "runner/results/rehearsal.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun::results {

namespace fs = std::filesystem;
using hdf5::Handle;

namespace {

constexpr const char* kFormat = "packrun-results";
constexpr int64_t kFormatVersion = 1;

void copy_predictions(const Handle& parent, const std::string& id, const fs::path& source) {
  std::vector<formats::NamedArray> outputs;
  try {
    outputs = formats::read_safetensors(source);
  } catch (const std::runtime_error&) {
    return;
  }
  if (outputs.size() == 1) {
    hdf5::write_array(parent, id, outputs.front().array);
    return;
  }
  const Handle group = hdf5::create_group(parent, id);
  for (const auto& [name, array] : outputs) {
    hdf5::write_array(group, name, array);
  }
}

void write_contents(const Handle& file, const Results& results) {
  hdf5::write_attribute(file, "format", kFormat);
  hdf5::write_attribute(file, "format_version", kFormatVersion);
  hdf5::write_table(file, "jobs", results.jobs);
  hdf5::write_table(file, "history", results.history);
  hdf5::write_table(file, "decisions", results.decisions);

  const Handle provenance = hdf5::create_group(file, "provenance");
  hdf5::write_attribute(provenance, "name", results.name);
  const char* manifest = results.manifest_text.c_str();
  hdf5::write_dataset(provenance, "manifest",
                      {static_cast<const void*>(&manifest), hdf5::text_type().id(), {}})
      .close();
  hdf5::write_table(provenance, "launches", results.launches);

  const Handle predictions = hdf5::create_group(file, "predictions");
  for (const auto& [id, source] : results.predictions) {
    copy_predictions(predictions, id, source);
  }
}

Handle open_results(const fs::path& path) {
  Handle file = hdf5::open_file(path);
  const std::optional<int64_t> version = hdf5::integer_attribute(file, "format_version");
  if (hdf5::text_attribute(file, "format") != kFormat || !version) {
    throw hdf5::Error("it is an HDF5 file, but not one of packrun's");
  }
  if (*version > kFormatVersion) {
    throw hdf5::Error(
        fmt::format("it has format version {}, which needs a newer packrun", *version));
  }
  return file;
}

/// Many times what a sound file of this size takes.
std::chrono::seconds reading_allowance(const fs::path& path) {
  constexpr uintmax_t kBytesPerSecond = 1 << 20;
  return std::chrono::seconds(2 + fs::file_size(path) / kBytesPerSecond);
}

}  // namespace

void write_results_file(const fs::path& path, const Results& results) {
  try {
    replace_file(path, [&](const fs::path& temporary) {
      Handle file = hdf5::create_file(temporary);
      write_contents(file, results);
      file.close();
    });
  } catch (const hdf5::Error& error) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
}

void refuse_to_replace_newer(const fs::path& path) {
  std::optional<int64_t> version;
  try {
    version = fs::exists(path) ? hdf5::integer_attribute(hdf5::open_file(path), "format_version")
                               : std::nullopt;
  } catch (const hdf5::Error&) {
    return;
  }
  if (version > kFormatVersion) {
    throw SetupError(fmt::format(
        "{} has format version {}, which needs a newer packrun. Nothing was changed. Use the "
        "packrun that wrote it, or choose another --output",
        path.string(), *version));
  }
}

Table read_job_table(const fs::path& path) {
  try {
    const auto read = [&] { return hdf5::read_table(open_results(path), "jobs"); };
    // HDF5 keeps no checksum of text, and damage there can make the library crash or loop.
    if (!survives(read, reading_allowance(path))) {
      throw hdf5::Error("it is damaged");
    }
    const Table jobs = read();
    for (const std::string& name : empty_job_table().column_names()) {
      if (jobs.find(name) == nullptr) {
        throw hdf5::Error(fmt::format("the column '{}' is missing", name));
      }
    }
    return jobs.select(jobs.row_indices(), ordered_job_columns(jobs));
  } catch (const hdf5::Error& error) {
    throw SetupError(fmt::format("cannot read results from {}: {}", path.string(), error.what()));
  }
}

}  // namespace packrun::results
