#include <stdexcept>

[[gnu::constructor]] static void on_load() {
  throw std::runtime_error("the vocabulary is missing");
}
