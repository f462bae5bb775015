# What `cmake --install` copies. The build tree gets the same layout, so it is a prefix too.
# Nothing installed names the prefix, which can therefore be moved.

include(CMakePackageConfigHelpers)

set(config_dir ${PROJECT_BINARY_DIR}/lib/cmake/packrun)
cmake_path(GET LibTorch_LIBRARY_DIR PARENT_PATH PACKRUN_LIBTORCH_ROOT)
configure_file(cmake/packrunConfig.cmake.in ${config_dir}/packrunConfig.cmake @ONLY)
configure_file(cmake/FindLibTorch.cmake ${config_dir} COPYONLY)
configure_file(cmake/PackrunPlugin.cmake ${config_dir} COPYONLY)
write_basic_package_version_file(${config_dir}/packrunConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${config_dir} DESTINATION lib/cmake)

# packrun_install_source(PATH INSTALLED): installs a source file or folder as INSTALLED.
function(packrun_install_source path installed)
  set(source ${PROJECT_SOURCE_DIR}/${path})
  cmake_path(GET installed PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${source} ${PROJECT_BINARY_DIR}/${installed} SYMBOLIC)
  if(IS_DIRECTORY ${source})
    install(DIRECTORY ${source}/ DESTINATION ${installed} PATTERN __pycache__ EXCLUDE)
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

# These find packrun's own library by a relative path, so the search paths that they were linked with
# are right as they are. install(TARGETS) would drop those under the checkout, such as .deps/.
install(PROGRAMS $<TARGET_FILE:packrun> ${PACKRUN_PROGRAM_DIR}/packrun-worker DESTINATION bin)
install(PROGRAMS $<TARGET_FILE:packrun-worker-library> DESTINATION lib)
install(DIRECTORY ${PACKRUN_PLUGIN_DIR} DESTINATION lib USE_SOURCE_PERMISSIONS)
