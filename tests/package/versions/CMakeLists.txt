# Fails unless the installed package suits the version WANTED.
cmake_minimum_required(VERSION 3.19)
project(versions NONE)

find_package(trainkit ${WANTED} REQUIRED NO_DEFAULT_PATH PATHS "${PREFIX}")
