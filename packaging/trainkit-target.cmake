# Defines trainkit::trainkit for the header in trainkit_INCLUDE_DIR.
if(TARGET trainkit::trainkit)
  return()
endif()

add_library(trainkit::trainkit INTERFACE IMPORTED GLOBAL)
target_include_directories(trainkit::trainkit INTERFACE "${trainkit_INCLUDE_DIR}")

if(NOT MSVC)
  target_link_libraries(trainkit::trainkit INTERFACE m)
endif()

# A microcontroller has no threads, and with TRAINKIT_NO_THREADS needs none.
if(CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED)
  find_package(Threads QUIET)
endif()
if(TARGET Threads::Threads)
  target_link_libraries(trainkit::trainkit INTERFACE Threads::Threads)
endif()

if(CMAKE_C_COMPILER_LOADED)
  target_compile_features(trainkit::trainkit INTERFACE c_std_11)
endif()
if(CMAKE_CXX_COMPILER_LOADED)
  target_compile_features(trainkit::trainkit INTERFACE cxx_std_11)
endif()
