# The reader has no LibTorch, so that it can be fuzzed.
packrun_library(pt2
  SOURCES archive.cpp feeds.cpp graph_reader.cpp guards.cpp model_reader.cpp numbers.cpp
  PUBLIC packrun_formats packrun_pytorch
  PRIVATE nlohmann_json::nlohmann_json)

packrun_builtin_plugin(exported
  compile.cpp conv_stages.cpp dense.cpp exported.cpp instance.cpp operand.cpp recurrent.cpp run.cpp)
target_link_libraries(exported PRIVATE packrun_pt2)
