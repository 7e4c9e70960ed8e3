cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tilefuse VERSION ${version} LANGUAGES C CXX)

option(TILEFUSE_PYTHON "Build the Python module" ON)
option(TILEFUSE_TESTS "Build the C++ tests" OFF)
option(TILEFUSE_RUNTIME_ONLY "Build only what runs packages, which needs no LLVM and no Python" OFF)
option(TILEFUSE_FUZZERS "Build the libFuzzer targets, and all else under ASan and UBSan" OFF)
set(TILEFUSE_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Dependencies.cmake)
if(TILEFUSE_FUZZERS)
  set(TILEFUSE_SANITIZE address,undefined)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(TILEFUSE_SANITIZE)
  add_compile_options(-fsanitize=${TILEFUSE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TILEFUSE_SANITIZE})
  # That check reads the bytes before a function, and generated code may begin a mapping.
  set_property(SOURCE src/runtime/cpu_launch.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=function)
endif()

set(TILEFUSE_WARNINGS -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
    # Clang reports the use of a deprecated function inside libstdc++ 12 itself.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

# Without optimization, reading the standard library is most of a build. Other builds read it for
# each file, so that a missing include shows and ccache works.
function(tilefuse_precompile target)
  if(TILEFUSE_SANITIZE)
    set(headers algorithm array chrono cmath filesystem functional map memory mutex numeric optional
                random set span sstream string thread unordered_map variant vector ${ARGN})
    list(TRANSFORM headers REPLACE ".+" "<\\0>")
    target_precompile_headers(${target} PRIVATE ${headers})
  endif()
endfunction()

# One library per folder of src/, followed by the libraries that it may use.
function(tilefuse_box name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  if(NOT sources)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${ARGN})
    return()
  endif()
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name} PUBLIC src)
  target_compile_options(${name} PRIVATE ${TILEFUSE_WARNINGS})
  target_link_libraries(${name} PUBLIC ${ARGN})
  tilefuse_precompile(${name})
endfunction()

tilefuse_box(support)
tilefuse_box(symbolic support)
tilefuse_box(runtime symbolic Threads::Threads ${CMAKE_DL_LIBS})
tilefuse_box(package runtime)
tilefuse_box(tile symbolic)
include(cmake/Deploy.cmake)

if(TILEFUSE_FUZZERS)
  add_executable(fuzz_package tests/fuzz/package.cpp)
  target_link_libraries(fuzz_package PRIVATE package -fsanitize=fuzzer)
  add_executable(fuzz_ttir tests/fuzz/ttir.cpp)
  target_link_libraries(fuzz_ttir PRIVATE tile -fsanitize=fuzzer)
endif()
if(TILEFUSE_RUNTIME_ONLY)
  return()
endif()

tilefuse_box(cpu tile runtime)
tilefuse_box(cuda runtime)
tilefuse_box(graph runtime)
tilefuse_box(fusion graph)
tilefuse_box(schedule fusion tile)
tilefuse_box(splice schedule runtime)
tilefuse_box(plan splice cpu cuda)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.cpp)
if(cpu_sources)
  target_link_libraries(cpu PRIVATE tilefuse_llvm)
endif()

if(TILEFUSE_PYTHON)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)

  file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tilefuse
                      ${binding_sources})
  target_include_directories(_core PRIVATE python)
  target_compile_options(_core PRIVATE ${TILEFUSE_WARNINGS})
  set_property(SOURCE python/bindings/export.cpp
               PROPERTY COMPILE_DEFINITIONS TILEFUSE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(_core PRIVATE plan package)
  # Triton carries another LLVM into the same process, so none of ours may be visible.
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  # The disk cache tells builds apart by this hash.
  target_link_options(_core PRIVATE LINKER:--build-id=sha1)
  add_custom_command(TARGET _core POST_BUILD WORKING_DIRECTORY $<TARGET_FILE_DIR:_core>
                     COMMAND ${Python_EXECUTABLE} -P -m nanobind.stubgen -q -i . -m _core -o _core.pyi)
  if(SKBUILD)
    install(TARGETS _core LIBRARY DESTINATION .)
    install(FILES $<TARGET_FILE_DIR:_core>/_core.pyi DESTINATION .)
  else()
    set_target_properties(_core PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/tilefuse)
  endif()
endif()

if(TILEFUSE_TESTS)
  enable_testing()
  # The interpreter of the tile IR that tests compare generated code with.
  file(GLOB oracle_sources CONFIGURE_DEPENDS tests/cpp/oracle/*.cpp)
  add_library(tile_oracle STATIC ${oracle_sources})
  target_include_directories(tile_oracle PUBLIC tests/cpp)
  target_compile_options(tile_oracle PRIVATE ${TILEFUSE_WARNINGS})
  target_link_libraries(tile_oracle PUBLIC tile)
  add_custom_target(tests)
  # One program per folder of tests/cpp, linked with the box of the same name.
  file(GLOB test_folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests/cpp tests/cpp/*)
  foreach(box ${test_folders})
    if(TARGET ${box})
      file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/${box}/*.cpp)
      add_executable(${box}_test ${test_sources})
      target_include_directories(${box}_test PRIVATE tests/cpp)
      target_compile_options(${box}_test PRIVATE ${TILEFUSE_WARNINGS})
      target_link_libraries(${box}_test PRIVATE ${box} tile_oracle GTest::gtest_main)
      tilefuse_precompile(${box}_test gtest/gtest.h)
      add_dependencies(tests ${box}_test)
      add_test(NAME ${box} COMMAND ${box}_test)
    endif()
  endforeach()
  # The runtime's tests need kernels to launch.
  target_link_libraries(runtime_test PRIVATE cpu)
  # They count the calls of operator new.
  target_link_options(runtime_test PRIVATE LINKER:--wrap=_Znwm)
  target_link_libraries(package_test PRIVATE tilefuse_runtime)
  if(TILEFUSE_SANITIZE MATCHES thread)
    target_compile_definitions(package_test PRIVATE UNDER_TSAN)
  endif()
  target_compile_definitions(package_test PRIVATE
    STORED_PACKAGE="${PROJECT_SOURCE_DIR}/tests/python/packages/version1.tfp")
endif()
