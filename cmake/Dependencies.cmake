# Finds what the build needs. One error names all that is missing, and the packages that have it.

set(missing "")
set(missing_packages "")
macro(tilefuse_lacks what package)
  string(APPEND missing "  ${what}\n")
  string(APPEND missing_packages " ${package}")
endmacro()

macro(tilefuse_find_header variable header what package)
  find_path(${variable} ${header})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  else()
    tilefuse_lacks("${what} (${header})" ${package})
  endif()
endmacro()

find_package(Threads REQUIRED)
tilefuse_find_header(CLI11_INCLUDE_DIR CLI/App.hpp CLI11 libcli11-dev)
tilefuse_find_header(DLPACK_INCLUDE_DIR dlpack/dlpack.h DLPack libdlpack-dev)
tilefuse_find_header(JSON_INCLUDE_DIR nlohmann/json.hpp "JSON for Modern C++" nlohmann-json3-dev)
tilefuse_find_header(XXHASH_INCLUDE_DIR xxhash.h xxHash libxxhash-dev)

if(NOT TILEFUSE_RUNTIME_ONLY)
  find_program(LLVM_CONFIG
               NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
  if(LLVM_CONFIG)
    execute_process(COMMAND ${LLVM_CONFIG} --cmakedir
                    OUTPUT_VARIABLE llvm_hint OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  find_package(LLVM CONFIG QUIET HINTS ${llvm_hint})
  set(has_llvm TRUE)
  if(NOT LLVM_FOUND OR LLVM_VERSION_MAJOR LESS 19)
    set(has_llvm FALSE)
    tilefuse_lacks("LLVM 19 or newer" llvm-19-dev)
    # Or the next run would find the old one again.
    unset(LLVM_CONFIG CACHE)
    unset(LLVM_DIR CACHE)
  endif()
  # LLVM's static libraries call these, but its package does not bring them.
  if(NOT has_llvm OR LLVM_ENABLE_ZLIB)
    tilefuse_find_header(ZLIB_INCLUDE_DIR zlib.h zlib zlib1g-dev)
  endif()
  if(NOT has_llvm OR LLVM_ENABLE_ZSTD)
    tilefuse_find_header(ZSTD_INCLUDE_DIR zstd.h Zstandard libzstd-dev)
  endif()

  if(TILEFUSE_PYTHON)
    find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
    if(NOT Python_FOUND)
      tilefuse_lacks("Python 3.11 or newer, with its headers" python3-dev)
    endif()
  endif()
endif()

if(TILEFUSE_TESTS)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    tilefuse_lacks(GoogleTest libgtest-dev)
  endif()
  tilefuse_find_header(GMOCK_INCLUDE_DIR gmock/gmock.h gMock libgmock-dev)
endif()

if(missing)
  message(FATAL_ERROR "Tilefuse cannot be built without:\n${missing}"
                      "On Debian or Ubuntu:\n  sudo apt-get install${missing_packages}\n"
                      "If they are installed elsewhere, add that prefix to CMAKE_PREFIX_PATH.")
endif()
if(NOT TILEFUSE_RUNTIME_ONLY)
  include(${CMAKE_CURRENT_LIST_DIR}/LLVM.cmake)
endif()
