# What `cmake --install` copies. The build tree gets the same layout, so it is a prefix too.
# Nothing installed names the prefix, which can therefore be moved.

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME packrun)

set(config_dir ${PROJECT_BINARY_DIR}/lib/cmake/packrun)
cmake_path(GET LibTorch_LIBRARY_DIR PARENT_PATH libtorch)
set(compiler ${CMAKE_CXX_COMPILER})
configure_file(cmake/packrunPaths.cmake.in ${config_dir}/packrunPaths.cmake @ONLY)
configure_file(cmake/packrunConfig.cmake.in ${config_dir}/packrunConfig.cmake @ONLY)
configure_file(cmake/FindLibTorch.cmake ${config_dir} COPYONLY)
configure_file(cmake/PackrunPlugin.cmake ${config_dir} COPYONLY)
write_basic_package_version_file(${config_dir}/packrunConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${config_dir} DESTINATION lib/cmake)

# packrun_install_source(PATH INSTALLED [RULE...]): installs a source file or folder as INSTALLED.
function(packrun_install_source path installed)
  set(source ${PROJECT_SOURCE_DIR}/${path})
  cmake_path(GET installed PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${source} ${PROJECT_BINARY_DIR}/${installed} SYMBOLIC)
  if(IS_DIRECTORY ${source})
    install(DIRECTORY ${source}/ DESTINATION ${installed} ${ARGN}
            REGEX "/(__pycache__|build|runs)$" EXCLUDE)
  else()
    install(FILES ${source} DESTINATION ${folder})
  endif()
endfunction()

packrun_install_source(plugins/sdk/include/packrun include/packrun)
packrun_install_source(plugins/templates share/packrun/templates)
packrun_install_source(runner/views/html/page share/packrun/report)
packrun_install_source(slurm share/packrun/slurm)
packrun_install_source(python/packrun share/packrun/python/packrun)
packrun_install_source(python/packrun_export.py share/packrun/packrun_export.py)
packrun_install_source(python/packrun_export.py share/packrun/python/packrun_export.py)
# Side by side as in the checkout, so that their links hold.
foreach(path README.md CHANGELOG.md CONTRIBUTING.md docs)
  packrun_install_source(${path} share/packrun/${path})
endforeach()
# Without the data and models that running the examples leaves there.
packrun_install_source(jobs share/packrun/jobs FILES_MATCHING REGEX "[.](yaml|py|cpp|txt|md|sh)$")

set(modulefile share/modulefiles/packrun/${PROJECT_VERSION})
configure_file(distribution/modulefile.in ${modulefile} @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/${modulefile} DESTINATION share/modulefiles/packrun)

if(Python3_FOUND)
  set(PACKRUN_PYTHON ${Python3_EXECUTABLE})
  configure_file(distribution/packrun-python.in bin/packrun-python @ONLY FILE_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/packrun-python DESTINATION bin)
endif()

get_property(binaries GLOBAL PROPERTY PACKRUN_BUILT_IN_PLUGINS)
list(TRANSFORM binaries REPLACE ".+" lib/packrun/\\0.so)
list(APPEND binaries bin/packrun bin/packrun-worker lib/libpackrun-worker.so)
if(MPI_FOUND)
  list(APPEND binaries lib/libpackrun-mpi.so)
endif()
# Not install(TARGETS), which would drop the search paths under the checkout, such as .deps/.
foreach(binary IN LISTS binaries)
  cmake_path(GET binary PARENT_PATH folder)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/${binary} DESTINATION ${folder})
endforeach()

install(CODE "
  cmake_policy(VERSION 3.25)
  set(binaries ${binaries})
  set(checkout [[${PROJECT_SOURCE_DIR}]])
  set(python [[${PACKRUN_PYTHON}]])
  set(compiler [[${compiler}]])
  set(libtorch [[${libtorch}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/LeaveCheckout.cmake]])"
  COMPONENT dependencies)
