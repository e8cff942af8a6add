cmake_minimum_required(VERSION 3.14)
project(first C)

include(FetchContent)
FetchContent_Declare(trainkit GIT_REPOSITORY "${url}" GIT_TAG "${tag}")
FetchContent_MakeAvailable(trainkit)

add_executable(first first.c)
target_link_libraries(first PRIVATE trainkit::trainkit)
