// For the files of inner loops, which CMake compiles apart and with flags of their own.
#pragma once

// A function in vector code that is chosen at run time.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define STOKER_VECTOR_LOOP __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define STOKER_VECTOR_LOOP __attribute__((flatten))
#endif
