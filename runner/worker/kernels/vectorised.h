#pragma once

// Built twice, with the choice made when the program loads. Neither fuses a multiply with an add,
// so both give the same bits.
#if defined(__x86_64__) && !defined(__clang__)
#define PACKRUN_VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define PACKRUN_VECTORISED
#endif
