# Configure it with CMAKE_PREFIX_PATH set to Python's `tilefuse.cmake_prefix_path`.
cmake_minimum_required(VERSION 3.16)
project(run_package LANGUAGES C)

find_package(Tilefuse REQUIRED)
add_executable(run_package run_package.c)
target_link_libraries(run_package PRIVATE Tilefuse::runtime)
