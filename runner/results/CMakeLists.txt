packrun_library(results
  SOURCES
    cell.cpp table.cpp job_columns.cpp partition.cpp
    hdf5.cpp hdf5_array.cpp hdf5_table.cpp hdf5_text.cpp predictions.cpp rehearsal.cpp
    results_file.cpp
    current.cpp filter.cpp grouping.cpp merge.cpp overview.cpp pivot.cpp query.cpp ranking.cpp
    output_data.cpp output_text.cpp strips.cpp
  PUBLIC packrun_support
  PRIVATE packrun_formats HDF5::HDF5 ZLIB::ZLIB fmt::fmt nlohmann_json::nlohmann_json)
