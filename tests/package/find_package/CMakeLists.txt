cmake_minimum_required(VERSION 3.14)
project(first C)

find_package(trainkit 1.0 REQUIRED)

add_executable(first first.c)
target_link_libraries(first PRIVATE trainkit::trainkit)
