packrun_library(record
  SOURCES
    backlog.cpp
    events.cpp
    fact_file.cpp
    inputs.cpp
    journal.cpp
    json_cursor.cpp
    live_progress.cpp
    record.cpp
    run_lock.cpp
    run_reader.cpp
    run_store.cpp
    tables.cpp
  PUBLIC packrun_results packrun_support
  PRIVATE packrun_formats packrun_protocol Threads::Threads ZLIB::ZLIB fmt::fmt nlohmann_json::nlohmann_json)
