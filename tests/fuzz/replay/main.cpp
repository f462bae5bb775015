// In place of libFuzzer: gives a fuzzer each file that the command line names.
#include <cstdint>
#include <cstdio>
#include <vector>

#include "formats/mapped_file.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int count, char** arguments) {
  if (count < 2) {
    std::fputs("there are no seeds\n", stderr);
    return 1;
  }
  for (int index = 1; index < count; ++index) {
    std::fprintf(stderr, "%s\n", arguments[index]);
    const packrun::formats::Bytes file = packrun::formats::map_file(arguments[index]);
    // A copy of its exact size, since the sanitizer sees no read past the end of a mapping.
    const std::vector<uint8_t> seed(file.text().begin(), file.text().end());
    LLVMFuzzerTestOneInput(seed.data(), seed.size());
  }
  return 0;
}
