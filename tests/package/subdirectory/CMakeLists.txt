# A project that has no C, and asks for an older C++ than the header needs.
cmake_minimum_required(VERSION 3.14)
project(version CXX)
set(CMAKE_CXX_STANDARD 98)

add_subdirectory(trainkit)

add_executable(version version.cpp)
target_link_libraries(version PRIVATE trainkit::trainkit)
