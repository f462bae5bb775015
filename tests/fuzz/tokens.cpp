#include "formats/arrays/tokens.h"

#include "tests/fuzz/fuzz.h"

namespace {

void read_last_window(const packrun::formats::Bytes& file) {
  using namespace packrun::formats;
  constexpr int64_t kContext = 3;
  const auto raw_type = file.size % 4 == 2 ? std::optional(ElementType::uint16) : std::nullopt;
  const TokenFile tokens = parse_tokens(file, "tokens", raw_type);
  largest_token(tokens);
  if (tokens.count() > kContext) {
    const StoredSource targets(token_windows(tokens, kContext, 1), "tokens");
    targets.read_rows(std::array{targets.shape().front() - 1});
  }
}

}  // namespace

PACKRUN_FUZZ(packrun::formats::FormatError, read_last_window)
