#include "bit_generators.h"

typedef unsigned __int128 uint128;

#define PCG_MULTIPLIER ((uint128)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645)
enum { MT_WORDS = 624, MT_SHIFT = 397 };

static inline uint128 load_128(const uint64_t *words) { return (uint128)words[1] << 64 | words[0]; }

static inline void store_128(uint64_t *words, uint128 x) { words[0] = x, words[1] = x >> 64; }

static inline uint64_t next_pcg64(void *state) {
    uint64_t *words = (uint64_t *)state + OWN;
    const uint128 next = load_128(words) * PCG_MULTIPLIER + load_128(words + 2);
    store_128(words, next);
    const uint64_t folded = next >> 64 ^ next, rotation = next >> 122;
    return folded >> rotation | folded << (-rotation & 63);
}

#if defined(__x86_64__)
typedef uint64_t Lanes __attribute__((vector_size(64), aligned(8)));
enum { LANES = 8, LEAP = 2 * LANES };

#define AVX512 __attribute__((target("avx512f,avx512dq")))

/* The product of the lower halves. */
static inline AVX512 Lanes widening(Lanes a, uint64_t b) {
    __asm__("vpmuludq %2, %1, %0" : "=v"(a) : "v"(a), "v"(b - (Lanes){0}));
    return a;
}

/* Each step would wait for the last one's product. But LEAP steps are one affine map, so that many
 * states go side by side. Gives how many draws it has made, of at least LEAP. */
static AVX512 int leap_pcg64(uint64_t *restrict words, uint64_t *restrict bits, int count) {
    Lanes low[2], high[2];
    uint128 state = load_128(words), factor = 1, term = 0;
    for (int k = 0; k < LEAP; k++) {
        state = state * PCG_MULTIPLIER + load_128(words + 2);
        factor *= PCG_MULTIPLIER, term = term * PCG_MULTIPLIER + load_128(words + 2);
        low[k / LANES][k % LANES] = state, high[k / LANES][k % LANES] = state >> 64;
    }
    const uint64_t by = factor, by_high = factor >> 64, plus = term, plus_high = term >> 64;
    int done = 0;
    for (; done + LEAP <= count; done += LEAP) {
        words[0] = low[1][LANES - 1], words[1] = high[1][LANES - 1];
#pragma GCC unroll 2
        for (int k = 0; k < 2; k++) {
            const Lanes x = low[k], folded = x ^ high[k], rotation = high[k] >> 58;
            *(Lanes *)(bits + done + k * LANES) = folded >> rotation | folded << (-rotation & 63);
            const Lanes first = widening(x >> 32, by) + (widening(x, by) >> 32);
            const Lanes second = widening(x, by >> 32) + (first & 0xffffffff);
            const Lanes upper = widening(x >> 32, by >> 32) + (first >> 32) + (second >> 32);
            low[k] = x * by + plus;
            high[k] = high[k] * by + x * by_high + upper + plus_high - (Lanes)(low[k] < plus);
        }
    }
    return done;
}
#endif

static uint64_t next_dxsm(void *state) {
    const uint64_t multiplier = 0xda942042e4dd58b5;
    uint64_t *words = (uint64_t *)state + OWN;
    uint64_t bits = (words[1] ^ words[1] >> 32) * multiplier;
    bits = (bits ^ bits >> 48) * (words[0] | 1);
    store_128(words, load_128(words) * multiplier + load_128(words + 2));
    return bits;
}

static uint64_t next_sfc64(void *state) {
    uint64_t *words = (uint64_t *)state + OWN;
    const uint64_t bits = words[0] + words[1] + words[3]++;
    words[0] = words[1] ^ words[1] >> 11;
    words[1] = words[2] * 9;
    words[2] = (words[2] << 24 | words[2] >> 40) + bits;
    return bits;
}

/* Philox4x64-10. */
static uint64_t next_philox(void *state) {
    uint64_t *counter = (uint64_t *)state + OWN, *key = counter + 4, *block = key + 2;
    uint64_t *position = block + 4;
    if (*position >= 4) {
        for (int k = 0; k < 4 && !++counter[k]; k++) continue;
        uint64_t a = counter[0], b = counter[1], c = counter[2], d = counter[3];
        for (uint64_t round = 0; round < 10; round++) {
            const uint128 first = (uint128)a * 0xd2e7470ee14c6c93;
            const uint128 second = (uint128)c * 0xca5a826395121157;
            a = second >> 64 ^ b ^ (key[0] + round * 0x9e3779b97f4a7c15);
            c = first >> 64 ^ d ^ (key[1] + round * 0xbb67ae8584caa73b);
            b = second, d = first;
        }
        block[0] = a, block[1] = b, block[2] = c, block[3] = d;
        *position = 0;
    }
    return block[(*position)++];
}

typedef uint32_t __attribute__((may_alias)) Half;

static uint32_t next_mt19937(void *state) {
    uint64_t *position = (uint64_t *)state + OWN;
    Half *key = (Half *)(position + 1);
    if (*position >= MT_WORDS) {
        for (int k = 0; k < MT_WORDS; k++) {
            const uint32_t joined = (key[k] & 0x80000000) | (key[(k + 1) % MT_WORDS] & 0x7fffffff);
            key[k] = key[(k + MT_SHIFT) % MT_WORDS] ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
        }
        *position = 0;
    }
    uint32_t bits = key[(*position)++];
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9d2c5680;
    bits ^= bits << 15 & 0xefc60000;
    return bits ^ bits >> 18;
}

static uint64_t whole_mt19937(void *state) {
    const uint64_t upper = next_mt19937(state);
    return upper << 32 | next_mt19937(state);
}

static double double_mt19937(void *state) {
    const uint64_t upper = next_mt19937(state) >> 5;
    return (int64_t)(upper << 26 | next_mt19937(state) >> 6) * 0x1p-53;
}

static uint64_t raw_mt19937(void *state) { return next_mt19937(state); }

static inline uint32_t next_half(uint64_t *words, uint64_t (*next)(void *)) {
    if (words[HAS_HALF]) {
        words[HAS_HALF] = 0;
        return words[HALF];
    }
    const uint64_t bits = next(words);
    words[HAS_HALF] = 1, words[HALF] = bits >> 32;
    return bits;
}

#define DERIVE(name)                                                                   \
    static uint32_t half_##name(void *state) { return next_half(state, next_##name); } \
    static double double_##name(void *state) { return to_double(next_##name(state)); }
DERIVE(pcg64)
DERIVE(dxsm)
DERIVE(sfc64)
DERIVE(philox)

const int state_words[] = {OWN + 4, OWN + 4, OWN + 4, OWN + 11, OWN + 1 + MT_WORDS / 2};

const bitgen_t interfaces[] = {
    [PCG64] = {NULL, next_pcg64, half_pcg64, double_pcg64, next_pcg64},
    [PCG64_DXSM] = {NULL, next_dxsm, half_dxsm, double_dxsm, next_dxsm},
    [SFC64] = {NULL, next_sfc64, half_sfc64, double_sfc64, next_sfc64},
    [PHILOX] = {NULL, next_philox, half_philox, double_philox, next_philox},
    [MT19937] = {NULL, whole_mt19937, next_mt19937, double_mt19937, raw_mt19937},
};

void next_block(BitGenerator kind, uint64_t *restrict words, uint64_t *restrict bits, int count) {
    int done = 0;
#if defined(__x86_64__)
    if (kind == PCG64 && count >= 4 * LEAP && __builtin_cpu_supports("avx512dq")) {
        done = leap_pcg64(words + OWN, bits, count);
    }
#endif
    for (; done < count && kind == PCG64; done++) bits[done] = next_pcg64(words);
    for (; done < count; done++) bits[done] = interfaces[kind].next_uint64(words);
}
