# The Python module, pkc._kernels.

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB cython_sources CONFIGURE_DEPENDS pyx/*.pyx pyx/*/*.pxi pyx/*/*/*.pxi)
add_custom_command(
  OUTPUT _kernels.cpp
  COMMAND Python::Interpreter -m cython --cplus --module-name pkc._kernels -I pyx -I ${generated}
    -o ${CMAKE_CURRENT_BINARY_DIR}/_kernels.cpp pyx/_kernels.pyx
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${cython_sources} ${generated}/op_list.pxi ${generated}/families.pxi)

# In a target that linked pkc_cpu, Cython would wait until all of that was built.
add_library(pkc_bindings OBJECT ${CMAKE_CURRENT_BINARY_DIR}/_kernels.cpp)
target_link_libraries(pkc_bindings PRIVATE pkc_arithmetic pkc_tuning Python::Module Python::NumPy)
# DLPack's authors ship its header in apache-tvm-ffi. PyTorch has a copy, for a build that may install nothing.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')" OUTPUT_VARIABLE packages)
find_path(dlpack dlpack.h PATHS ${packages} PATH_SUFFIXES tvm_ffi/include/dlpack torch/include/ATen
  REQUIRED NO_CACHE NO_DEFAULT_PATH)
target_include_directories(pkc_bindings PRIVATE pyx)
target_include_directories(pkc_bindings SYSTEM PRIVATE ${dlpack})
target_compile_definitions(pkc_bindings PRIVATE
  PKC_TARGET=baseline
  NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION
  CYTHON_CLINE_IN_TRACEBACK=0
  PKC_VERSION="${SKBUILD_PROJECT_VERSION_FULL}"
  PKC_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  PKC_CUDA_ARCHITECTURES="${built_architectures}")
target_compile_options(pkc_bindings PRIVATE -O3 -fno-plt)  # a small call spends most of its time here
if(x86)
  # Each Job and View is cleared as it is made.
  target_compile_options(pkc_bindings PRIVATE $<$<CXX_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
endif()
if(PKC_SANITIZE)
  # Cython calls a derived class's methods through pointers of its base's type.
  target_compile_options(pkc_bindings PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

Python_add_library(_kernels MODULE WITH_SOABI $<TARGET_OBJECTS:pkc_bindings>)
target_link_libraries(_kernels PRIVATE pkc_cpu ${CMAKE_DL_LIBS})
install(TARGETS _kernels LIBRARY DESTINATION pkc)
