#include "runner/results/hdf5/results_file.h"

#include <fmt/format.h>

#include "runner/results/hdf5/crash_guard.h"
#include "runner/results/hdf5/hdf5_table.h"
#include "runner/results/hdf5/hdf5_text.h"
#include "runner/results/hdf5/predictions.h"
#include "runner/results/job_columns.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/text/spelling.h"

namespace packrun::results {

namespace fs = std::filesystem;
using hdf5::Handle;
using hdf5::Reading;

namespace {

constexpr const char* kFormat = "packrun-results";
constexpr int64_t kFormatVersion = 1;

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
                      {static_cast<const void*>(&manifest), hdf5::text_type().id(), {}})
      .close();
  hdf5::write_table(provenance, "launches", results.launches);
  hdf5::write_table(provenance, "inputs", results.files);
  if (results.runs.rows() > 0) {
    hdf5::write_table(provenance, "runs", results.runs);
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

/// Those that a file of packrun 0.1.0 lacks. Whether its jobs were captured is not known.
void add_later_columns(Table& jobs) {
  jobs.column("captured", Kind::unknown);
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
      throw hdf5::Error(fmt::format("the column '{}' is missing", name));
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
  hdf5::read_texts(
      hdf5::open_member(provenance, "manifest"), 1,
      [&](size_t /*row*/, std::string_view text) { results.manifest_text = repaired_text(text); });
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
    if (!survives([&] { read(open_results(path), Reading::rehearsal); }, reading_allowance(path))) {
      throw hdf5::Error("it is damaged");
    }
    return read(open_results(path), Reading::whole);
  } catch (const hdf5::Error& error) {
    throw SetupError(fmt::format("cannot read results from {}: {}", path.string(), error.what()));
  }
}

}  // namespace

std::vector<std::string> write_results_file(const fs::path& path, const Results& results) {
  std::vector<std::string> unreadable;
  try {
    replace_file(path, [&](const fs::path& temporary) {
      Handle file = hdf5::create_file(temporary);
      write_tables(file, results);
      unreadable = write_predictions(file, results);
      file.close();
    });
  } catch (const hdf5::Error& error) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
  return unreadable;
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

uintmax_t read_journal_bytes(const fs::path& path) {
  try {
    return hdf5::integer_attribute(hdf5::open_member(hdf5::open_file(path), "provenance"),
                                   "journal_bytes")
        .value_or(0);
  } catch (const hdf5::Error&) {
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
