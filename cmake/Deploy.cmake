# libtilefuse_runtime, tilefuse-run, and the CMake package that finds the library.

include(CMakePackageConfigHelpers)

add_library(tilefuse_runtime SHARED src/deploy/c_api.cpp)
target_include_directories(tilefuse_runtime
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(tilefuse_runtime PROPERTIES EXPORT_NAME runtime)
target_link_options(tilefuse_runtime PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/deploy/exports.map)

# It does not use the shared library, so that it is one file that can be copied anywhere.
add_executable(tilefuse-run src/deploy/main.cpp src/deploy/run.cpp src/deploy/safetensors.cpp)

foreach(target tilefuse_runtime tilefuse-run)
  target_compile_options(${target} PRIVATE ${TILEFUSE_WARNINGS})
  target_link_libraries(${target} PRIVATE package)
  target_link_options(${target} PRIVATE LINKER:--gc-sections)
endforeach()

# In a wheel, the Python package is the prefix, and programs go beside the interpreter.
install(TARGETS tilefuse_runtime EXPORT Tilefuse LIBRARY DESTINATION lib COMPONENT runtime)
install(DIRECTORY include/tilefuse DESTINATION include COMPONENT runtime)
install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION include/dlpack COMPONENT runtime)
install(EXPORT Tilefuse NAMESPACE Tilefuse:: FILE TilefuseConfig.cmake
        DESTINATION lib/cmake/Tilefuse COMPONENT runtime)
write_basic_package_version_file(TilefuseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/TilefuseConfigVersion.cmake
        DESTINATION lib/cmake/Tilefuse COMPONENT runtime)
if(SKBUILD)
  install(TARGETS tilefuse-run RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tilefuse-run RUNTIME DESTINATION bin COMPONENT runtime)
endif()

# The module that is built in place gets the same files beside it.
if(TILEFUSE_PYTHON AND NOT TILEFUSE_RUNTIME_ONLY AND NOT SKBUILD)
  add_custom_target(deploy ALL DEPENDS tilefuse_runtime tilefuse-run
    COMMAND ${CMAKE_COMMAND} --install . --component runtime
            --prefix ${PROJECT_SOURCE_DIR}/python/tilefuse > deploy.log)
endif()
