packrun_library(support
  SOURCES
    causes.cpp files.cpp hash.cpp job_output.cpp metrics.cpp printable.cpp settings.cpp terminal.cpp text.cpp
    environment.cpp file_hash.cpp shell.cpp value.cpp yardstick.cpp
  PRIVATE Threads::Threads ZLIB::ZLIB fmt::fmt nlohmann_json::nlohmann_json)
