packrun_library(html
  SOURCES curves.cpp job_rows.cpp page.cpp page_data.cpp
  PUBLIC packrun_results
  PRIVATE fmt::fmt)
