# What scikit-build-core configures to make a wheel of the finished build in PACKRUN_BUILD_DIR.
cmake_minimum_required(VERSION 3.25)
project(packrun_wheel LANGUAGES NONE)

include(../../cmake/Wheel.cmake)
packrun_install_wheel(${PACKRUN_BUILD_DIR})
