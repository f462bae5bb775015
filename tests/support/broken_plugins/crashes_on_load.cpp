#include <csignal>

[[gnu::constructor]] static void on_load() {
  std::raise(SIGSEGV);
}
