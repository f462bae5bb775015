packrun_unit_test(reports
  SOURCES estimates_test.cpp explanation_test.cpp profile_report_test.cpp status_test.cpp
  LIBRARIES packrun_formats packrun_reports nlohmann_json::nlohmann_json)
