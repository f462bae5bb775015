// Tables in CSV files.
#include <limits>

#include "formats/archive/inflate.h"
#include "formats/csv/rows.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/splits.h"
#include "plugins/datasets/table_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

std::optional<char> stated_delimiter(const Settings& settings) {
  if (!settings.has("delimiter")) {
    return std::nullopt;
  }
  const auto text = settings.get<std::string>("delimiter");
  if (text == "tab" || text == "\\t") {
    return '\t';
  }
  if (text.size() != 1 || !csv::is_delimiter(text[0])) {
    throw ParameterError("delimiter",
                         "'delimiter' must be tab, or one ASCII character such as "
                         "\";\", not " +
                             quoted_text(text));
  }
  return text[0];
}

csv::Table read_csv(const Settings& settings, const std::string& path, csv::Options options) {
  options.delimiter = stated_delimiter(settings);
  options.encoding = encoding_of(settings);
  if (settings.has("header")) {
    options.has_header = settings.get<bool>("header");
  }
  if (settings.has("decimal")) {
    options.decimal = settings.get<std::string>("decimal").front();
  }
  return parse_file(path, [&](const Bytes& file) {
    return csv::read_table(content_of(file, std::numeric_limits<size_t>::max()), options);
  });
}

class Csv : public TableDataset {
 public:
  static Parameters declare() {
    Parameters parameters = table_parameters("a CSV file, which may be gzipped");
    parameters.push_back(optional<std::string>("delimiter", "between cells; else it is detected"));
    parameters.push_back(optional<std::string>("decimal", "the decimal mark; else it is detected")
                             .one_of({".", ","}));
    parameters.push_back(
        optional<bool>("header", "whether a row names the columns; if not, they count from 0"));
    declare_encoding(parameters);
    return parameters;
  }

  explicit Csv(const Settings& settings)
      : TableDataset(settings, "csv", std::bind_front(read_csv, std::cref(settings))) {}
};

}  // namespace

PACKRUN_DATASET(Csv, "Tables in CSV files, with one column as the target")
