# For add_subdirectory and FetchContent: it defines trainkit::trainkit, and builds nothing.
# The examples, the tests and `make install` are the Makefile's.
cmake_minimum_required(VERSION 3.14...3.25)
project(trainkit LANGUAGES NONE)

set(trainkit_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}")
include(packaging/trainkit-target.cmake)
