"""Generates CMakeLists.txt: a library, and the example if the folder is built on its own."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence

from dataflow.codegen.export.routines import NEED_LAPACK
from dataflow.codegen.runtime.gpu.cuda import MATH_FLAGS
from dataflow.codegen.toolchain.compilers import portable_flags
from dataflow.settings import config

_LIBRARY = """\
# In a project of yours: add_subdirectory(<this folder>), then link to df_@NAME@.
cmake_minimum_required(VERSION 3.18)
project(df_@NAME@ LANGUAGES @LANGUAGES@)
if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "This code is GNU C. Choose gcc or clang with -DCMAKE_C_COMPILER.")
endif()

add_library(df_@NAME@ program.c)
set_target_properties(df_@NAME@ PROPERTIES
  C_STANDARD 11 C_EXTENSIONS ON POSITION_INDEPENDENT_CODE ON)
target_include_directories(df_@NAME@ INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(df_@NAME@ PRIVATE m)

# These keep NumPy's results. -ffast-math would not.
set(flags @C_FLAGS@)
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  list(REMOVE_ITEM flags -O3)
endif()
"""
_CPU = """\
option(DF_NATIVE "Use every instruction set of the build machine's processor" ON)
if(DF_NATIVE AND NOT CMAKE_CROSSCOMPILING)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND flags -march=native -mprefer-vector-width=512)
  else()
    list(APPEND flags -mcpu=native)
  endif()
endif()

find_package(OpenMP COMPONENTS C)
if(OpenMP_C_FOUND)
  target_link_libraries(df_@NAME@ PRIVATE OpenMP::OpenMP_C)
else()
  message(STATUS "@NAME@: without OpenMP, it runs on one thread")
endif()
"""
_OPENCL = """\
find_package(OpenCL)
if(NOT OpenCL_FOUND)
  message(FATAL_ERROR "@NAME@ needs OpenCL. On Debian or Ubuntu: apt install ocl-icd-opencl-dev")
endif()
find_package(Threads REQUIRED)
target_link_libraries(df_@NAME@ PRIVATE OpenCL::OpenCL Threads::Threads)

# The library holds the kernels' source, and the driver builds it at the first call.
foreach(version kernels general_kernels)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version}.cl)
  file(READ ${version}.cl bytes HEX)
  string(REGEX REPLACE ".." "0x\\\\0," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${version}.inc CONTENT "${bytes}")
endforeach()
target_include_directories(df_@NAME@ PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
"""
_CUDA = """\
target_sources(df_@NAME@ PRIVATE kernels.cu general_kernels.cu)
set(kernel_flags @CUDA_FLAGS@)
target_compile_options(df_@NAME@ PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${kernel_flags}>")
target_include_directories(df_@NAME@ SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
find_package(Threads REQUIRED)
target_link_libraries(df_@NAME@ PRIVATE Threads::Threads)
"""
_CUBLAS = """\
find_library(DF_CUBLAS NAMES cublas libcublas.so.13 libcublas.so.12
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(DF_CUBLAS)
  list(APPEND flags -DDF_HAS_CUBLAS)
  get_filename_component(cublas_folder "${DF_CUBLAS}" DIRECTORY)
  target_link_libraries(df_@NAME@ PRIVATE "${DF_CUBLAS}" "-Wl,-rpath,${cublas_folder}")
else()
  message(STATUS "@NAME@: without cuBLAS, the host multiplies matrices")
endif()
"""
_SYSTEM_LIBRARY = """\
find_package({0})
if({0}_FOUND)
  list(APPEND flags -DDF_HAS_{0})
  target_link_libraries(df_@NAME@ PRIVATE {0}::{0})
else()
  message({1})
endif()
"""
_WITHOUT = 'STATUS "@NAME@: without {}, it uses plain loops"'
_REFUSAL = (
    'FATAL_ERROR "@NAME@ needs LAPACK for eigenvalues or singular values. "\n'
    '    "On Debian or Ubuntu: apt install libopenblas-dev"'
)
_EXAMPLE = """\
target_compile_options(df_@NAME@ PRIVATE "$<$<COMPILE_LANGUAGE:C>:${flags}>")

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  add_executable(example main.c)
  target_link_libraries(example PRIVATE df_@NAME@)
endif()
"""


def cmake_lists(name: str, target: str, runtime: Collection[str]) -> str:
    """Return the text of CMakeLists.txt. `runtime` names the headers that the program includes."""
    parts = [_LIBRARY, {"cpu": _CPU, "opencl": _OPENCL, "cuda": _CUDA}[target]]
    if "cublas.h" in runtime:
        parts.append(_CUBLAS)
    if "blas.h" in runtime:
        parts.append(_SYSTEM_LIBRARY.format("BLAS", _WITHOUT.format("BLAS")))
    if "linalg.h" in runtime:
        missing = _REFUSAL if NEED_LAPACK in runtime else _WITHOUT.format("LAPACK")
        parts.append(_SYSTEM_LIBRARY.format("LAPACK", missing))
    words = {
        "NAME": name,
        "LANGUAGES": "C CUDA" if target == "cuda" else "C",
        "C_FLAGS": _flags(portable_flags(), config.cpu_flags),
        "CUDA_FLAGS": _flags(MATH_FLAGS[config.math], config.cuda_flags),
    }
    return re.sub(r"@(\w+)@", lambda match: words[match[1]], "\n".join([*parts, _EXAMPLE]))


def _flags(own: Sequence[str], users: Sequence[str]) -> str:
    """Format compiler flags as a CMake list. The user's flags are quoted as one shell string."""
    flags = list(own)
    if users:
        quoted = re.sub(r'[\\"$;]', r"\\\g<0>", shlex.join(users))
        flags.append(f'"SHELL:{quoted}"')
    return "\n  ".join(flags)
