packrun_library(support
  SOURCES
    causes.cpp files.cpp hash.cpp job_output.cpp metrics.cpp printable.cpp settings.cpp terminal.cpp text.cpp
    environment.cpp shell.cpp value.cpp
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
