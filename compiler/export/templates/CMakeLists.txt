# Builds each library that opc has exported into this folder, and its example.
cmake_minimum_required(VERSION 3.18)
project(opc_libraries C)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_LIST_DIR}" *_src)
foreach(folder IN LISTS folders)
  string(REGEX REPLACE "_src$" ".cmake" file "${folder}")
  include("${CMAKE_CURRENT_LIST_DIR}/${file}" OPTIONAL)
endforeach()
