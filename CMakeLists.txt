cmake_minimum_required(VERSION 3.24)
project(pkc LANGUAGES CXX)

set(PKC_CUDA AUTO CACHE STRING "Build libpkc_cuda.so: AUTO (where nvcc is found), ON or OFF")
set(PKC_CUDA_ARCHITECTURES "" CACHE STRING "GPUs to build for, as CMake lists them; by default those present")
option(PKC_AVX512 "Build the avx512 backend, on x86-64" ON)
set(PKC_SANITIZE "" CACHE STRING "Sanitizers for the host code, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# -O3 would copy each loop for every element type, at twice the build time and no gain.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(PKC_SANITIZE)
  add_compile_options(-fsanitize=${PKC_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${PKC_SANITIZE})
endif()
find_package(Threads REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
include(cmake/op_list.cmake)

# Every flag that bears on the result bits. Both compilers would otherwise fuse a multiply and an add on their own.
add_library(pkc_arithmetic INTERFACE)
target_include_directories(pkc_arithmetic INTERFACE src ${generated})
target_compile_options(pkc_arithmetic INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;-fno-math-errno;-fno-trapping-math>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-ftz=false;-prec-div=true;-prec-sqrt=true;-Xcompiler=-ffp-contract=off>")

# GCC would undo the interleaving of pair.h, gather the fields of small structs into vectors that then stall on
# reloading, and move a few bytes with `rep stos` or a library call, which take tens of cycles to start.
add_library(pkc_tuning INTERFACE)
target_compile_options(pkc_tuning INTERFACE -fopenmp-simd -falign-loops=32 $<$<NOT:$<CXX_COMPILER_ID:GNU>>:-Wno-pass-failed>)
string(REGEX MATCH "x86_64|AMD64" x86 ${CMAKE_SYSTEM_PROCESSOR})
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(pkc_tuning INTERFACE
    -fno-tree-ter -fno-tree-slp-vectorize -fno-tree-loop-distribute-patterns -Wno-psabi)
  if(x86 AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
    # Not -mmemcpy-strategy=vector_loop, whose aligned stores GCC 12 can aim at a stack that it has not aligned.
    target_compile_options(pkc_tuning INTERFACE -mmove-max=512 -mstore-max=512)
  endif()
endif()

# ---- The GPU and the Python module. Ninja starts units in the order of their targets, so the longest come first.

list(TRANSFORM families REPLACE ".+" "${generated}/\\0.cu" OUTPUT_VARIABLE cuda_sources)
foreach(source kernels/copy.cu runtime/interface.cpp runtime/row_plan.cpp)
  list(APPEND cuda_sources ${PROJECT_SOURCE_DIR}/src/cuda/${source})
endforeach()

if(SKBUILD)
  include(cmake/cuda.cmake)
  include(cmake/module.cmake)
endif()

# ---- CPU: the loops and each family once for each lane type, and the rest for the baseline processor

set(pool_sources src/cpu/runtime/pool.cpp src/cpu/runtime/cores.cpp src/cpu/runtime/interrupt.cpp)
add_library(pkc_cpu STATIC src/cpu/runtime/dispatch.cpp src/cpu/runtime/off_stack.cpp
  src/cpu/runtime/exact.cpp src/cpu/runtime/integer_kernels.cpp src/cpu/runtime/routing.cpp
  src/cpu/runtime/top_indices.cpp ${pool_sources})
target_compile_definitions(pkc_cpu PRIVATE PKC_TARGET=baseline)
target_compile_options(pkc_cpu PRIVATE -O3)
target_link_libraries(pkc_cpu PUBLIC pkc_arithmetic pkc_tuning Threads::Threads)

list(TRANSFORM families REPLACE ".+" "${generated}/\\0.cpp" OUTPUT_VARIABLE family_sources)
set(loop_sources src/cpu/io/port.cpp src/cpu/loops/map.cpp src/cpu/loops/column.cpp src/cpu/loops/fast_copy.cpp
  src/cpu/loops/tile.cpp src/cpu/loops/product.cpp src/cpu/loops/few_rows.cpp src/cpu/loops/small_products.cpp
  src/cpu/loops/marks.cpp src/cpu/loops/query_block.cpp src/cpu/loops/attention.cpp
  src/cpu/loops/quantized_product.cpp src/cpu/io/volumes.cpp src/cpu/loops/planes.cpp src/cpu/windows/stage.cpp
  src/cpu/windows/gathered_product.cpp src/cpu/windows/convolution.cpp src/cpu/windows/pooling.cpp)
set(llm_sources src/cpu/llm/panel_tile.cpp src/cpu/llm/panel_product.cpp src/cpu/llm/paged_attention.cpp)
function(pkc_kernels name lanes header)
  add_library(${name} OBJECT ${family_sources} ${loop_sources})
  if(name MATCHES "_float$")
    target_sources(${name} PRIVATE ${llm_sources})
  endif()
  target_compile_definitions(${name} PRIVATE PKC_TARGET=${name} PKC_LANES=${lanes} PKC_LANES_HEADER="cpu/simd/${header}")
  target_link_libraries(${name} PRIVATE pkc_arithmetic pkc_tuning)
  if(lanes STREQUAL "Floats")
    target_sources(${name} PRIVATE src/cpu/loops/estimated_sum.cpp)
    # Clang 14 finds va_list ambiguous if a source first meets it after a precompiled header, as <atomic> would.
    target_precompile_headers(${name} PRIVATE <atomic> src/cpu/kernel.h)
  else()
    # The lane types that nobody tunes are one unit each, which compiles shared templates once.
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # Without the second flag GCC emits no vzeroupper, and the caller's SSE code slows down.
    target_compile_options(${name} PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-fexpensive-optimizations>)
  endif()
  target_compile_options(${name} PRIVATE ${ARGN})
  target_sources(pkc_cpu PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# The inner loops of quantised products, which alone are built for each set of integer instructions.
function(pkc_integers name header bytes)
  add_library(${name}_integers OBJECT src/cpu/integers/kernels.cpp)
  target_compile_definitions(${name}_integers PRIVATE
    PKC_TARGET=${name}_integers PKC_VECTOR_BYTES=${bytes} PKC_INTEGERS_HEADER="cpu/integers/${header}")
  target_link_libraries(${name}_integers PRIVATE pkc_arithmetic pkc_tuning)
  target_compile_options(${name}_integers PRIVATE -fno-strict-aliasing ${ARGN})
  target_sources(pkc_cpu PRIVATE $<TARGET_OBJECTS:${name}_integers>)
endfunction()

if(x86)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  pkc_kernels(avx2_double Doubles doubles.h ${avx2})
  pkc_kernels(fma_float float scalar.h -mfma)
  pkc_kernels(fma_double double scalar.h -mfma)
  # Only processors with no FMA run these two, and spend their time in libm's. So they are built quickly.
  pkc_kernels(plain_float float scalar.h -DPKC_NO_FORCED_INLINING)
  pkc_kernels(plain_double double scalar.h -DPKC_NO_FORCED_INLINING)
  pkc_kernels(avx2_float Floats avx2.h ${avx2})
  # With only 16 registers, GCC's scheduling before it allocates them gains a twentieth.
  target_compile_options(avx2_float PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  if(PKC_AVX512)
    target_compile_definitions(pkc_cpu PRIVATE PKC_AVX512)
    pkc_kernels(avx512_float Floats avx512.h ${avx512})
  endif()
  pkc_integers(avx2 x86.h 32 ${avx2})
  pkc_integers(avx_vnni x86.h 32 ${avx2} -mavxvnni -DPKC_VNNI)
  pkc_integers(avx512 x86.h 64 ${avx512})
  pkc_integers(avx512_vnni x86.h 64 ${avx512} -mavx512vnni -DPKC_VNNI)
else()
  pkc_kernels(plain_float float scalar.h)
  pkc_kernels(plain_double double scalar.h)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  pkc_kernels(neon_double Doubles doubles.h)
  pkc_kernels(neon_float Floats neon.h)
  pkc_integers(neon arm.h 16)
  pkc_integers(dotprod arm.h 16 -march=armv8.2-a+dotprod)
  pkc_integers(i8mm arm.h 16 -march=armv8.2-a+dotprod+i8mm)
endif()

if(SKBUILD)
  # From 1.12 on, Ninja starts with the units that most steps wait for. The bindings would else be left to end alone.
  add_dependencies(pkc_cpu pkc_bindings)
else()
  # Outside a Python build, only the C++ checks are built.
  add_subdirectory(tests/native)
endif()
