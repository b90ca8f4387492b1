# Reads src/core/op_list.txt, sets `families`, and writes into the folder `generated`:
#   op_list.h                  PKC_OPS, for the backends' tables
#   op_list.pxi, families.pxi  the same list for Cython, and an `include` of each family's functions
#   <family>.cpp, <family>.cu  the family's kernels
# A file is written only if it changes, so a new op rebuilds no other family. This also runs alone, with `cmake -P`.
cmake_minimum_required(VERSION 3.24)

set(op_list ${CMAKE_CURRENT_LIST_DIR}/../src/core/op_list.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${op_list})
file(STRINGS ${op_list} lines REGEX "^[a-z]")

function(write_lines name)
  list(JOIN ARGN "\n" content)
  file(CONFIGURE OUTPUT ${generated}/${name} CONTENT "${content}\n" @ONLY)
endfunction()

set(families "")
set(functions "")
foreach(line IN LISTS lines)
  separate_arguments(structs UNIX_COMMAND "${line}")
  list(POP_FRONT structs family function)
  list(APPEND families ${family})
  list(APPEND ops_of_${family} ${structs})
  list(JOIN structs " " structs)
  list(APPEND functions "    \"${function}\": (\"${family}\", \"${structs}\"),")
endforeach()
list(REMOVE_DUPLICATES families)

set(ops "")
foreach(family IN LISTS families)
  list(REMOVE_DUPLICATES ops_of_${family})
  list(REMOVE_ITEM ops_of_${family} Copy)
  list(APPEND ops ${ops_of_${family}})
  list(TRANSFORM ops_of_${family} REPLACE ".+" "PKC_KERNEL(\\0)" OUTPUT_VARIABLE kernels)
  set(body "#include \"ops/${family}.h\"" "namespace pkc::PKC_TARGET {" ${kernels} "}")
  write_lines(${family}.cpp "#include \"cpu/kernel.h\"" ${body})
  write_lines(${family}.cu "#include \"cuda/kernel.h\"" ${body})
endforeach()

list(JOIN ops ") X(" each_op)
write_lines(op_list.h "#define PKC_OPS(X) X(${each_op})")

list(TRANSFORM ops PREPEND "    " OUTPUT_VARIABLE members)
list(TRANSFORM families REPLACE ".+" "include \"ops/\\0.pxi\"" OUTPUT_VARIABLE includes)
write_lines(op_list.pxi "cdef enum class Op:" "    Copy = -1" ${members} "cdef dict STRUCTS = {" ${functions} "}")
write_lines(families.pxi ${includes})
