# A project that knows MPI only through CMake's FindMPI.
cmake_minimum_required(VERSION 3.10)
project(found C CXX)
find_package(MPI 5.0 REQUIRED COMPONENTS C CXX)
add_executable(version version.cpp)
target_link_libraries(version MPI::MPI_CXX)

if(FORTRAN)
  enable_language(Fortran)
  find_package(MPI REQUIRED COMPONENTS Fortran)
endif()
