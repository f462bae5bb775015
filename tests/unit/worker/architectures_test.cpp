#include "runner/worker/kernels/architectures.h"

#include <doctest/doctest.h>

#include <string>

namespace packrun::kernels {

TEST_CASE("a GPU needs machine code of its own generation, or a driver that can compile PTX") {
  const auto why = [](const char* built, int capability, int driver) {
    return why_no_kernels(built, capability, driver, 12090);
  };
  for (const int capability : {75, 80, 86, 89, 90, 100, 103, 120, 121}) {
    CHECK(why("75 80-real 90 100-real 120-real", capability, 12080).empty());
  }
  CHECK(why("75 80-real 90", 100, 12090).empty());
  CHECK(why("75 80-real 90", 100, 12080).find("driver is too old") != std::string::npos);
  CHECK(why("90-virtual", 90, 12080).find("driver is too old") != std::string::npos);
  CHECK(why("80-real", 90, 13000).find("CUDAARCHS=90") != std::string::npos);
  CHECK(why("86", 80, 13000).find("CUDAARCHS=80") != std::string::npos);
  CHECK(why("70-real 75", 61, 13000).find("Volta") != std::string::npos);
  CHECK(why("native", 90, 12080).empty());
}

}  // namespace packrun::kernels
