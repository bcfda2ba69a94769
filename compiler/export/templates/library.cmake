# Defines the target opc::@name@, which is built from source, and shared if BUILD_SHARED_LIBS is on.
# Include this file, and then: target_link_libraries(your_program PRIVATE opc::@name@)
find_package(Threads REQUIRED)
set(here "${CMAKE_CURRENT_LIST_DIR}")

add_library(opc_@name@)
add_library(opc::@name@ ALIAS opc_@name@)
set_target_properties(opc_@name@ PROPERTIES OUTPUT_NAME @name@)
target_include_directories(opc_@name@ INTERFACE "${here}")
target_link_libraries(opc_@name@ PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The kernels mean what they should only with these options. The assembler needs the folder.
target_compile_options(opc_@name@ PRIVATE "-Wa,-I${here}"
  @flags@)
function(opc_add_source target file)
  target_sources(${target} PRIVATE "${here}/${file}")
  set_source_files_properties("${here}/${file}" PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
@sources@

add_executable(@name@_example "${here}/@name@_example.c")
target_link_libraries(@name@_example PRIVATE opc::@name@ ${CMAKE_DL_LIBS})
