// An ordinary library. It aborts if it is loaded, which packrun has no reason to do.
#include <cstdlib>

[[gnu::constructor]] static void on_load() {
  std::abort();
}
