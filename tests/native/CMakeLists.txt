# The CUDA sources, compiled for the host against a stand-in. It is test code, and is never installed.
find_package(CUDAToolkit QUIET)

# The kernels are one unit, so that the headers and the templates that families share are compiled once.
set(kernels ${cuda_sources})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
list(TRANSFORM kernels REPLACE ".+" "#include \"\\0\"")
write_lines(host_kernels.cpp "#include \"rolled_loops.h\"" ${kernels})
list(FILTER cuda_sources EXCLUDE REGEX "\\.cu$")

add_library(host_cuda SHARED EXCLUDE_FROM_ALL
  ${generated}/host_kernels.cpp ${cuda_sources} host_cuda/runtime.cpp host_cuda/threads.cpp)
target_include_directories(host_cuda PRIVATE host_cuda)
target_include_directories(host_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(host_cuda PRIVATE PKC_TARGET=gpu PKC_GPU PKC_NO_FORCED_INLINING)
target_compile_options(host_cuda PRIVATE -O1 -fno-strict-aliasing)
if(NOT "$ENV{PKC_TEST_SANITIZE}" STREQUAL "0")
  # Fibers have stacks that AddressSanitizer does not know, so it watches the heap alone: global and shared memory.
  target_compile_options(host_cuda PRIVATE -fsanitize=address,alignment --param=asan-stack=0 -fno-sanitize-recover=all)
  target_link_options(host_cuda PRIVATE -fsanitize=address,alignment)
endif()
target_link_libraries(host_cuda PRIVATE pkc_arithmetic ${CMAKE_DL_LIBS})
# It answers for the driver as well.
set_target_properties(host_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

list(TRANSFORM pool_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_executable(pool_stress EXCLUDE_FROM_ALL pool_stress.cpp ${pool_sources})
target_compile_options(pool_stress PRIVATE -O1 -g -fsanitize=thread)
target_link_options(pool_stress PRIVATE -fsanitize=thread)
target_link_libraries(pool_stress PRIVATE pkc_arithmetic Threads::Threads)

# A build with PKC_AVX512=OFF would not show that this code is broken.
list(TRANSFORM loop_sources PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM llm_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(avx512_syntax OBJECT EXCLUDE_FROM_ALL ${family_sources} ${loop_sources} ${llm_sources}
  ${PROJECT_SOURCE_DIR}/src/cpu/loops/estimated_sum.cpp)
set_target_properties(avx512_syntax PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(avx512_syntax PRIVATE PKC_TARGET=avx512_float PKC_LANES=Floats PKC_LANES_HEADER="cpu/simd/avx512.h")
target_compile_options(avx512_syntax PRIVATE -fsyntax-only ${avx512})
target_link_libraries(avx512_syntax PRIVATE pkc_arithmetic pkc_tuning)
