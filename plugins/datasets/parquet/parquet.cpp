// Tables in Parquet files. python/packrun/_parquet.py streams one as CSV text, so that a single
// reader gives both formats their meaning.
#include <charconv>
#include <cstdio>
#include <memory>
#include <optional>

#include "formats/csv/header.h"
#include "plugins/datasets/splits.h"
#include "plugins/datasets/table_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

std::string shell_word(std::string_view word) {
  std::string quoted = " '";
  for (const char c : word) {
    quoted += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
  }
  return quoted + "'";
}

/// The messages of one run of the Python module, which describes them.
class Conversion {
 public:
  explicit Conversion(const std::vector<std::string>& command) : python_(command.front()) {
    std::string line = "exec";
    for (const std::string& word : command) {
      line += shell_word(word);
    }
    // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): every word is quoted.
    output_.reset(::popen(line.c_str(), "re"));
    const std::string count = next();
    std::from_chars(count.data(), count.data() + count.size(), row_count_);
    names_ = next();
  }

  size_t row_count() const { return row_count_; }
  /// As a row of CSV.
  const std::string& names() const { return names_; }

  /// Some whole rows; empty after the last.
  std::string next() {
    int64_t size = 0;
    take(&size, sizeof size);
    constexpr int64_t kLargest = int64_t{1} << 36;
    require(size > -kLargest && size < kLargest);
    std::string text(static_cast<size_t>(std::abs(size)), '\0');
    take(text.data(), text.size());
    if (size < 0) {
      throw FormatError(text);
    }
    return text;
  }

 private:
  struct Close {
    void operator()(std::FILE* pipe) const { ::pclose(pipe); }
  };

  void take(void* bytes, size_t count) {
    require(output_ && std::fread(bytes, 1, count, output_.get()) == count);
  }

  void require(bool holds) const {
    if (!holds) {
      throw FormatError(
          "it is read with pyarrow, and " + quoted_text(python_) +
          " did not start, or ended too soon: PACKRUN_PYTHON can name another Python");
    }
  }

  std::string python_;
  std::unique_ptr<std::FILE, Close> output_;
  size_t row_count_ = 0;
  std::string names_;
};

csv::Table read_parquet(const Settings& settings, const std::string& path,
                        const csv::Options& options) {
  auto command = settings.get<std::vector<std::string>>("packrun.parquet_command");
  command.push_back(path);
  const bool lists_inputs = !options.inputs.empty();
  command.emplace_back(lists_inputs ? "only" : "without");
  const std::vector<std::string> always{options.target, options.group, options.time};
  for (const auto* names : {&always, lists_inputs ? &options.inputs : &options.excluded}) {
    command.insert(command.end(), names->begin(), names->end());
  }
  return at_place(path, [&] {
    std::optional<Conversion> conversion(command);
    csv::RowReader names(conversion->names(), ',');
    if (!names.next()) {
      throw FormatError("it has no columns");
    }
    const csv::Header header(names);
    const auto read_rows = [&](const csv::RowSource::Visitor& visit) {
      Conversion pass = conversion ? *std::move(conversion) : Conversion(command);
      conversion.reset();
      csv::RowReader row("", ',');
      for (std::string text = pass.next(); !text.empty(); text = pass.next()) {
        for (row.continue_with(text); row.next();) {
          visit(row);
        }
      }
    };
    return csv::read_table(header, {conversion->row_count(), read_rows}, options);
  });
}

class Parquet : public TableDataset {
 public:
  static Parameters declare() { return table_parameters("a Parquet file, or a folder of them"); }

  explicit Parquet(const Settings& settings)
      : TableDataset(settings, "parquet", std::bind_front(read_parquet, std::cref(settings))) {}
};

}  // namespace

PACKRUN_DATASET(Parquet, "Tables in Parquet files, with one column as the target; needs pyarrow")
