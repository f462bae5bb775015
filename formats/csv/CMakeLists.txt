packrun_library(csv
  SOURCES
    categories.cpp encoding.cpp header.cpp id_column.cpp number.cpp rows.cpp table.cpp targets.cpp
  PUBLIC packrun_formats
  PRIVATE fmt::fmt)
