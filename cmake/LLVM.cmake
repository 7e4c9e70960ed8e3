# Defines tilefuse_llvm: the headers and static libraries of the LLVM that was found.

llvm_map_components_to_libnames(llvm_libraries
  core scalaropts transformutils x86codegen x86desc x86info aarch64codegen aarch64desc aarch64info)

add_library(tilefuse_llvm INTERFACE)
target_include_directories(tilefuse_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tilefuse_llvm INTERFACE ${llvm_libraries})
# Distributions build LLVM against libraries, such as Z3, that no code we link calls.
target_link_options(tilefuse_llvm INTERFACE LINKER:--as-needed)

# LLVM's support library calls zstd, which a user's machine may lack, so that is linked in too.
find_library(ZSTD_ARCHIVE libzstd.a)
if(ZSTD_ARCHIVE AND TARGET zstd::libzstd_shared)
  get_target_property(support_libraries LLVMSupport INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM support_libraries REPLACE "^zstd::libzstd_shared$" ${ZSTD_ARCHIVE})
  set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support_libraries}")
endif()
