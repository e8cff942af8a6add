# What find_package(trainkit) reads. It finds the header from its own place, so the prefix may move.
get_filename_component(trainkit_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
include("${CMAKE_CURRENT_LIST_DIR}/trainkit-target.cmake")
