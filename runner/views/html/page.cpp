#include "runner/views/html/page.h"

#include <fstream>

#include "runner/support/files.h"
#include "runner/support/text/spelling.h"
#include "runner/views/html/page_data.h"

namespace packrun::html {
namespace {

constexpr std::string_view kSignature = "<!DOCTYPE html>\n<!-- packrun report -->\n";

}  // namespace

bool is_report_page(const std::filesystem::path& path) {
  std::string start(kSignature.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kSignature;
}

std::string report_page(const results::Results& results, const std::string& left_out) {
  const std::filesystem::path folder = installation_prefix() / "share/packrun/report";
  const std::string outline = read_file(folder / "page.html");
  std::string page(kSignature);
  // {{data}} stands for the results, and any other {{NAME}} for that file.
  size_t done = 0;
  for (size_t open = 0; (open = outline.find("{{", done)) != std::string::npos;) {
    const size_t close = outline.find("}}", open);
    const std::string name = outline.substr(open + 2, close - open - 2);
    page.append(outline, done, open - done);
    // With no "<", no text can end the script element that holds the data.
    page += name == "data" ? replaced(page_data(results, left_out), "<", "\\u003c")
                           : read_file(folder / name);
    done = close + 2;
  }
  return page.append(outline, done);
}

}  // namespace packrun::html
