/* NumPy's bit generators, over an array of words that a program carries like any other value.
 *
 * NumPy keeps a generator's state in private structs, but its streams never change. The layouts
 * here are those of `routines/generators.py`. */
#ifndef OPC_BIT_GENERATORS_H
#define OPC_BIT_GENERATORS_H

#include <numpy/random/bitgen.h>
#include <stdint.h>

typedef enum { PCG64, PCG64_DXSM, SFC64, PHILOX, MT19937, BIT_GENERATORS } BitGenerator;

/* The first two words hold the half of a draw that `next_uint32` has yet to give. */
enum { HAS_HALF, HALF, OWN };

static inline double to_double(uint64_t bits) { return (int64_t)(bits >> 11) * 0x1p-53; }

/* How many words a state has. */
extern const int state_words[BIT_GENERATORS];

/* NumPy's interface to each, but for `state`, which is to point to the words. */
extern const bitgen_t interfaces[BIT_GENERATORS];

/* The next `count` draws of 64 bits. */
void next_block(BitGenerator kind, uint64_t *words, uint64_t *bits, int count);

#endif
