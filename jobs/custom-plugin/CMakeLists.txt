cmake_minimum_required(VERSION 3.20)
project(gated LANGUAGES NONE)  # packrun enables C++, with the compiler that built it

find_package(packrun REQUIRED)
packrun_add_plugin(gated gated.cpp)
